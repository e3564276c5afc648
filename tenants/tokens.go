package tenants

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	maxTokens     = 10_000
	maxTokenDepth = 8
)

// Holder is whom work is counted against: a task, its owner and its customer.
// None of the three ever changes, so rows carry their own copy.
type Holder struct{ TaskID, IdentityID, Customer string }

// taskToken never outlives its parent or its task: its expiry is capped by
// theirs, and its row is deleted with them.
type taskToken struct {
	store.Owned
	ID string `gorm:"primaryKey"`
	Holder
	Budget   sdk.Quota `gorm:"serializer:json"`
	Hash     string
	ParentID *string
	// Lineage lists the IDs of its ancestors.
	Lineage    []string `gorm:"serializer:json"`
	Source     source   `gorm:"embedded;embeddedPrefix:source_"`
	Actions    []string `gorm:"serializer:json"`
	SessionIDs []string `gorm:"serializer:json;column:session_ids"`
	TTLSeconds int64
	CreatedAt  time.Time
	ExpiresAt  time.Time
}

// View implements store.Listed.
func (t taskToken) View() (string, sdk.TaskToken) {
	return t.ID, sdk.TaskToken{
		ID: t.ID, TaskID: t.TaskID, ParentID: *cmp.Or(t.ParentID, new("")), Actions: append([]string{}, t.Actions...),
		SessionIDs: t.SessionIDs, CreatedAt: t.CreatedAt, ExpiresAt: t.ExpiresAt,
	}
}

func tokenGone() error {
	return unauthenticated("the task token is not known; it was revoked, or its task has ended")
}

func inTask(taskID string) store.Clause { return store.Where("task_id = ?", taskID) }

// authenticateToken intersects the token with what its owner may do now, so it
// narrows and ends along with them.
func (s *Service) authenticateToken(tx *store.Tx, credential Credential) (*Caller, error) {
	token, err := store.Maybe[taskToken](tx, byHash(credential.Token))
	if token == nil {
		return nil, cmp.Or(err, tokenGone())
	}
	tx = tx.Within(token.TenantID)
	caller := &Caller{token: token, source: token.Source}
	if err := cmp.Or(checkExpiry("task token", token.ExpiresAt), s.requireSource(tx, token.Source), identify(tx, token.IdentityID, caller)); err != nil {
		return nil, Rejection{err, token.TenantID, token.TaskID, &sdk.Actor{ID: token.IdentityID, Kind: sdk.KindTaskToken, Credential: token.ID}}
	}
	caller.Kind, caller.TaskID, caller.Customer, caller.ExpiresAt = sdk.KindTaskToken, token.TaskID, token.Customer, token.ExpiresAt
	caller.Actions = intersect(token.Actions, caller.Actions)
	return caller, caller.enter(tx, credential.Tenant)
}

// TaskBounds are what a live task allows its tokens.
type TaskBounds struct {
	Holder
	Budget   sdk.Quota
	Deadline time.Time
}

// Mint makes a token that is no wider than the caller. The task must be locked,
// and the request's sessions must be ones that the caller can see.
func (s *Service) Mint(tx *store.Tx, caller *Caller, task TaskBounds, request sdk.TokenRequest, idempotencyKey string) (*sdk.TaskToken, error) {
	secret := ids.Secret(tokenPrefix)
	fresh := &taskToken{
		ID: ids.New("tok"), Holder: task.Holder, Budget: task.Budget, Hash: ids.Hash(secret), Source: caller.source,
		SessionIDs: request.SessionIDs, TTLSeconds: cmp.Or(request.TTLSeconds, 900),
	}
	if parent := caller.token; parent != nil {
		fresh.ParentID, fresh.Lineage = &parent.ID, append(slices.Clone(parent.Lineage), parent.ID)
		if len(fresh.SessionIDs) == 0 {
			fresh.SessionIDs = parent.SessionIDs
		}
	}
	if err := cmp.Or(fresh.grant(caller, request.Actions), fresh.renew(tx, task.Deadline)); err != nil {
		return nil, err
	}
	token, err := store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, []any{task.TaskID, request}, func() (*taskToken, error) {
		// An expired token is kept for a while, to say so to whoever presents it.
		_, err := store.Delete[taskToken](tx, inTask(task.TaskID), store.Where("expires_at < ?", after(-60)))
		return fresh, cmp.Or(err, store.RequireRoom[taskToken](tx, "tokens in one task", maxTokens, inTask(task.TaskID)), store.Insert(tx, fresh))
	})
	if err == nil && token != fresh {
		token.Hash = fresh.Hash // in place of the secret that never arrived
		s.accessChanged(tx)
		err = store.Write(tx, token, "hash")
	}
	if err != nil {
		return nil, err
	}
	shown := store.ItemOf(token)
	shown.Token = secret
	return shown, nil
}

// Passable returns those of the actions that the caller can give to a token.
func (c *Caller) Passable(actions []string) []string {
	return intersect(intersect(actions, tokenActions), c.Actions)
}

func (t *taskToken) grant(caller *Caller, asked []string) error {
	if len(t.Lineage) >= maxTokenDepth {
		return forbidden("task tokens can be nested at most %d deep", maxTokenDepth)
	}
	if action, found := outside(asked, tokenActions); found {
		return problem.Invalid("actions", "a task token cannot hold %.100q, only %s", action, strings.Join(tokenActions, ", "))
	}
	if action, found := outside(asked, caller.Actions); found {
		return lacks(action)
	}
	named := len(t.SessionIDs) > 0
	if named && slices.Contains(asked, sdk.ActionSessionsCreate) {
		return problem.Invalid("actions", "a token for named sessions cannot create others")
	}
	if t.Actions = asked; asked == nil {
		t.Actions = slices.DeleteFunc(caller.Passable(tokenActions), func(action string) bool {
			return action == sdk.ActionSessionsRoot || (named && action == sdk.ActionSessionsCreate)
		})
	}
	return nil
}

// renew sets the expiry one lifetime ahead, as far as the task and the parent allow.
func (t *taskToken) renew(tx *store.Tx, deadline time.Time) error {
	t.ExpiresAt = Earliest(after(t.TTLSeconds), deadline)
	if t.ParentID == nil {
		return nil
	}
	parent, err := store.Maybe[taskToken](tx, store.ByID(*t.ParentID), unexpired())
	if parent == nil {
		return cmp.Or(err, tokenGone())
	}
	t.ExpiresAt = Earliest(t.ExpiresAt, parent.ExpiresAt)
	return nil
}

// RenewToken renews the caller's own token. Its task must be locked.
func (s *Service) RenewToken(tx *store.Tx, caller *Caller, deadline time.Time) (*sdk.TaskToken, error) {
	token, err := store.Maybe[taskToken](tx, store.ByID(caller.token.ID), unexpired())
	if token == nil {
		return nil, cmp.Or(err, tokenGone())
	}
	if err := token.renew(tx, deadline); err != nil {
		return nil, err
	}
	s.accessChanged(tx)
	return store.Show(token, store.Write(tx, token, "expires_at"))
}

// visibleTo limits a task token to itself and its descendants.
func visibleTo(caller *Caller) store.Clause {
	own := cmp.Or(caller.token, &taskToken{}).ID
	return store.If(own != "", store.Where("id = ? OR lineage LIKE ?", own, `%"`+own+`"%`))
}

// ListTokens returns a page of a task's tokens.
func ListTokens(tx *store.Tx, caller *Caller, taskID string, paging store.Paging) (*sdk.Page[sdk.TaskToken], error) {
	return store.Page[taskToken](tx, paging, inTask(taskID), visibleTo(caller))
}

// RevokeToken deletes a token and its descendants.
func (s *Service) RevokeToken(tx *store.Tx, caller *Caller, taskID, id string) error {
	if _, err := store.Find[taskToken](tx, "token", id, inTask(taskID), visibleTo(caller)); err != nil {
		return err
	}
	s.accessChanged(tx)
	return remove[taskToken](tx, "token", id)
}

// EndTokens deletes all of a task's tokens.
func (s *Service) EndTokens(tx *store.Tx, taskID string) error {
	s.accessChanged(tx)
	_, err := store.Delete[taskToken](tx, inTask(taskID))
	return err
}

// EndSessionTokens deletes the tokens that were for one session alone.
func (s *Service) EndSessionTokens(tx *store.Tx, taskID, sessionID string) error {
	s.accessChanged(tx)
	_, err := store.Delete[taskToken](tx, inTask(taskID), store.Where("session_ids = ?", `["`+sessionID+`"]`))
	return err
}
