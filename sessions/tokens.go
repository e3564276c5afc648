package sessions

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (t *task) bounds() tenants.TaskBounds {
	return tenants.TaskBounds{Holder: t.holder(), Budget: t.Budget, Deadline: t.Deadline}
}

// mayManageTokens lets any token through: it can only mint narrower children,
// and revoke itself and those.
func mayManageTokens(caller *tenants.Caller) error {
	if caller.TaskID != "" {
		return caller.RequireTenant()
	}
	return caller.Require(sdk.ActionTasksWrite)
}

// MintToken returns a token for work in a task.
func (s *Service) MintToken(ctx context.Context, caller *tenants.Caller, taskID string, request sdk.TokenRequest, idempotencyKey string) (*sdk.TaskToken, error) {
	if err := mayManageTokens(caller); err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.TaskToken, error) {
		errLock := tenants.Lock(tx)
		own, err := workIn(tx, caller, taskID)
		if err := cmp.Or(errLock, err); err != nil {
			return nil, err
		} else if err := requireUnlatched(tx, &session{Holder: own.holder()}); err != nil {
			return nil, err
		}
		for _, id := range request.SessionIDs {
			if _, err := store.Find[session](tx, "session in this task", id, visibleTo(caller, inTask(own.ID))...); err != nil {
				return nil, err
			}
		}
		return s.mint(tx, caller, own, request, idempotencyKey)
	})
}

func (s *Service) mint(tx *store.Tx, caller *tenants.Caller, own *task, request sdk.TokenRequest, idempotencyKey string) (*sdk.TaskToken, error) {
	minted, err := s.Tenants.Mint(tx, caller, own.bounds(), request, idempotencyKey)
	if err != nil {
		return nil, err
	}
	recorded := *minted
	recorded.Token = ""
	return minted, s.Evidence.Append(tx, own.deed(caller.Actor(), "token.mint", recorded))
}

func (s *Service) mintForSession(tx *store.Tx, caller *tenants.Caller, row *session) (string, error) {
	own, err := lockTask(tx, row.TaskID)
	if err != nil {
		return "", err
	}
	minted, err := s.mint(tx, caller, own, sdk.TokenRequest{
		Actions: append([]string{}, caller.Passable(tenants.SessionActions)...), SessionIDs: []string{row.ID}, TTLSeconds: 3600,
	}, "")
	if err != nil {
		return "", err
	}
	return minted.Token, nil
}

// lastingLife is as long as a pause can be kept.
const lastingLife = 30 * 24 * 60 * 60 // seconds

// MintLasting returns a token for work in one session, for clients that never renew one. It follows
// the session's deadline wherever that is moved, and ends with the session or the caller's credential.
func (s *Service) MintLasting(ctx context.Context, caller *tenants.Caller, sessionID string) (*sdk.TaskToken, error) {
	if err := mayManageTokens(caller); err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.TaskToken, error) {
		errLock := tenants.LockActive(tx)
		row, err := store.Find[session](tx, "session", sessionID, visibleTo(caller, store.ForUpdate)...)
		if err := cmp.Or(errLock, err); err != nil {
			return nil, err
		} else if err := row.requireRunning(); err != nil {
			return nil, err
		}
		own, err := workIn(tx, caller, row.TaskID)
		if err := cmp.Or(err, requireUnlatched(tx, row)); err != nil {
			return nil, err
		} else if own.follows(row) {
			own.Deadline = store.Now().Add(seconds(lastingLife)) // not stored
		}
		return s.mint(tx, caller, own, sdk.TokenRequest{SessionIDs: []string{row.ID}, TTLSeconds: lastingLife, Actions: append([]string{}, caller.Passable([]string{
			sdk.ActionSessionsRead, sdk.ActionCommandsRead, sdk.ActionCommandsRun, sdk.ActionFilesRead, sdk.ActionFilesWrite, sdk.ActionPortsOpen,
		})...)}, "")
	})
}

// RenewToken renews the task token that the caller used.
func (s *Service) RenewToken(ctx context.Context, caller *tenants.Caller) (*sdk.TaskToken, error) {
	if caller.TaskID == "" {
		return nil, problem.New(sdk.CodeConflict, "the credential is not a task token")
	}
	if err := caller.RequireTenant(); err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.TaskToken, error) {
		own, err := workIn(tx, caller, caller.TaskID)
		if err != nil {
			return nil, err
		}
		renewed, err := s.Tenants.RenewToken(tx, caller, own.Deadline)
		return renewed, cmp.Or(err, s.Evidence.Append(tx, own.deed(caller.Actor(), "token.renew", renewed)))
	})
}

// ListTokens returns a page of a task's tokens.
func (s *Service) ListTokens(ctx context.Context, caller *tenants.Caller, taskID string, paging store.Paging) (*sdk.Page[sdk.TaskToken], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionTasksRead, func(tx *store.Tx) (*sdk.Page[sdk.TaskToken], error) {
		if _, err := findTask(tx, caller, taskID); err != nil {
			return nil, err
		}
		return tenants.ListTokens(tx, caller, taskID, paging)
	})
}

// RevokeToken stops a token and its descendants.
func (s *Service) RevokeToken(ctx context.Context, caller *tenants.Caller, taskID, tokenID string) error {
	if err := mayManageTokens(caller); err != nil {
		return err
	}
	return s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		own, err := findTask(tx, caller, taskID, store.ForUpdate)
		if err != nil {
			return err
		}
		s.Evidence.Note(tx, own.deed(caller.Actor(), "token.revoke", map[string]string{"id": tokenID}))
		return s.Tenants.RevokeToken(tx, caller, taskID, tokenID)
	})
}
