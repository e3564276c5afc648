package tenants

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Actor is the caller as the evidence names them.
func (c *Caller) Actor() *sdk.Actor {
	actor := &sdk.Actor{ID: c.ID, Kind: c.Kind, Name: text.Clip(c.Name, 256), Credential: c.source.ID}
	if c.token != nil {
		actor.Credential = c.token.ID
	}
	return actor
}

// Deed returns the record of something that the caller did.
func (c *Caller) Deed(kind string, detail any) evidence.Draft {
	draft := evidence.NewDraft(kind, sdk.OutcomeSucceeded, detail)
	draft.Actor, draft.Drill = c.Actor(), c.RunID() != ""
	return draft
}

// Change describes a change to a tenant, for its record. Request must hold no secret.
type Change struct {
	Type string `json:"-"`
	// Narrows, once the change is made, says that it only took away. It then does not wait for its record.
	Narrows *bool `json:"-"`
	// Secret and TaskID are for finding the record.
	Secret, TaskID string `json:"-"`
	// ID and Name are of what was changed. They are taken from the result, if it has them.
	ID      string `json:"id,omitempty"`
	Name    string `json:"name,omitempty"`
	Request any    `json:"request,omitempty"`
}

// of takes no more than the ID and the name from a result, which may hold a secret.
func (c Change) of(result any) Change {
	var named struct{ ID, Name string }
	encoded, _ := json.Marshal(result)
	_ = json.Unmarshal(encoded, &named)
	c.ID, c.Name = cmp.Or(named.ID, c.ID), cmp.Or(named.Name, c.Name)
	return c
}

// Administer changes a tenant's settings, and records that. Such changes take
// turns, and the next request already sees them.
func Administer[Result any](ctx context.Context, s *Service, caller *Caller, action string, change Change, work func(*store.Tx) (Result, error)) (result Result, err error) {
	err = s.administer(ctx, caller, action, func(tx *store.Tx) (err error) {
		if result, err = work(tx); err != nil {
			return err
		}
		deed := caller.Deed(change.Type, change.of(result))
		deed.Secret, deed.TaskID = change.Secret, change.TaskID
		if change.Narrows == nil || !*change.Narrows {
			return s.Evidence.Append(tx, deed)
		}
		s.Evidence.Note(tx, deed)
		return nil
	})
	return result, err
}

// revoke is Administer for a change of access that only takes away.
func (s *Service) revoke(ctx context.Context, caller *Caller, kind, id string, work func(*store.Tx) error) error {
	_, err := Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: kind, ID: id, Narrows: new(true)},
		func(tx *store.Tx) (struct{}, error) { return struct{}{}, work(tx) })
	return err
}

func (s *Service) administer(ctx context.Context, caller *Caller, action string, work func(*store.Tx) error) error {
	if err := caller.Require(action); err != nil {
		return err
	}
	return s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		if err := Lock(tx); err != nil {
			return err
		}
		// Two owners who remove each other at once must not both succeed.
		if actions, err := CurrentActions(tx, caller.ID); err != nil {
			return err
		} else if !slices.Contains(actions, action) {
			return lacks(action)
		}
		s.accessChanged(tx)
		return work(tx)
	})
}

// homes lists the tenants whose evidence a person's signing in or out belongs in.
func (c *Caller) homes(tx *store.Tx) ([]string, error) {
	if c.homeTenantID != "" {
		return []string{c.homeTenantID}, nil
	}
	return store.Aggregate[member, []string](tx, "tenant_id", store.ByID(c.ID), notRemoved, store.Where("invited"))
}

func (s *Service) recordEverywhere(tx *store.Tx, caller *Caller, kind string, detail any) error {
	homes, err := caller.homes(tx)
	for _, tenantID := range homes {
		err = cmp.Or(err, s.Evidence.Append(tx.Within(tenantID), caller.Deed(kind, detail)))
	}
	return err
}

// Rejection is a credential that is known but no longer works, so that its
// tenant can be told of the attempt.
type Rejection struct {
	error
	TenantID, TaskID string
	Actor            *sdk.Actor
}

func (r Rejection) Unwrap() error { return r.error }
