package sessions

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	// maxKept is how much content one session's evidence holds. Past it, digests remain.
	maxKept = 256 << 20
	// keptInput is the largest upload or input whose bytes are kept, so that it can be run again.
	keptInput = 1 << 20
)

// draft returns a record about the session.
func (s *session) draft(kind, outcome string, detail any) evidence.Draft {
	draft := evidence.NewDraft(kind, outcome, detail)
	draft.SessionID, draft.TaskID, draft.Purpose, draft.Customer = s.ID, s.TaskID, s.Purpose, s.Customer
	draft.Drill = s.isDrill()
	return draft
}

// deed returns the record that a caller is allowed to do something in the session.
func (s *session) deed(caller *tenants.Caller, kind string, detail any) evidence.Draft {
	draft := s.draft(kind, sdk.OutcomeAllowed, detail)
	draft.Actor = caller.Actor()
	return draft
}

func (t *task) deed(actor *sdk.Actor, kind string, detail any) evidence.Draft {
	draft := evidence.NewDraft(kind, sdk.OutcomeSucceeded, detail)
	draft.TaskID, draft.Purpose, draft.Customer, draft.Actor = t.ID, t.Purpose, t.Customer, actor
	draft.Drill = t.isDrill()
	return draft
}

// allow records a decision. Its effect may leave only if this succeeds.
func (s *Service) allow(ctx context.Context, caller *tenants.Caller, row *session, kind string, detail any) error {
	return s.Evidence.Record(ctx, row.TenantID, row.deed(caller, kind, detail))
}

// spend takes bytes of the session's allowance for content, if that many are left.
func (s *session) spend(tx *store.Tx, bytes int64) (bool, error) {
	spent, err := store.Change[session](tx, store.Set{"kept_bytes": store.Expr("kept_bytes + ?", bytes)},
		store.ByID(s.ID), store.Where("kept_bytes + ? <= ?", bytes, maxKept))
	return spent == 1, err
}

// appendWith appends a record with its content, if the session has room for that.
func (s *Service) appendWith(tx *store.Tx, row *session, draft evidence.Draft, content *evidence.Staged) error {
	if content != nil {
		if room, err := row.spend(tx, content.Size); err != nil {
			return err
		} else if room {
			draft = draft.With(content)
		}
	}
	return s.Evidence.Append(tx, draft)
}

// Attribute fills in the session and task that a refused call was about, as far as
// they are the tenant's own. A token's refusals stay in its own task.
func (s *Service) Attribute(tx *store.Tx, draft *evidence.Draft, sessionID, taskID string) error {
	if ids.Valid(sessionID) {
		if row, err := store.Maybe[session](tx, store.ByID(sessionID), store.If(taskID != "", inTask(taskID))); row != nil || err != nil {
			row = cmp.Or(row, &session{})
			draft.SessionID, draft.TaskID, draft.Purpose, draft.Customer = row.ID, row.TaskID, row.Purpose, row.Customer
			// An outsider's attempt on a run's session is no drill.
			draft.Drill = row.isDrill() && taskID != ""
			return err
		}
	}
	if !ids.Valid(taskID) {
		return nil
	}
	own, err := store.Maybe[task](tx, store.ByID(taskID))
	if own != nil {
		draft.TaskID, draft.Purpose, draft.Customer, draft.Drill = own.ID, own.Purpose, own.Customer, own.isDrill() && draft.Actor.Kind == sdk.KindTaskToken
	}
	return err
}

// RequireScope fails unless the session and the task, where given, are the tenant's.
func RequireScope(tx *store.Tx, sessionID, taskID string) (err error) {
	if sessionID != "" && taskID != "" {
		return problem.Invalid("task_id", "give a session or a task, not both")
	} else if sessionID != "" {
		_, err = store.Find[session](tx, "session", sessionID)
	} else if taskID != "" {
		_, err = store.Find[task](tx, "task", taskID)
	}
	return err
}
