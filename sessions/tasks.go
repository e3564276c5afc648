package sessions

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

type task struct {
	store.Owned
	ID                   string `gorm:"primaryKey"`
	IdentityID, Customer string
	Purpose              string
	Probing
	// PinTo puts all of an assurance run's sessions on the worker that it tests.
	PinTo *scheduler.Need `gorm:"serializer:json"`
	// Policy is empty until the task has one other than the default.
	Policy         string
	PolicyRevision int64
	Marks          []string  `gorm:"serializer:json"`
	Budget         sdk.Quota `gorm:"serializer:json"`
	// SessionID is set if the task was made for that one session.
	SessionID string
	CreatedAt time.Time
	Deadline  time.Time
	EndedAt   *time.Time
	EndReason string
}

// View implements store.Listed.
func (t task) View() (string, sdk.Task) {
	view := sdk.Task{
		ID: t.ID, State: sdk.TaskActive, OwnerID: t.IdentityID, Purpose: t.Purpose, Customer: t.Customer, Budget: t.Budget,
		Policy: t.Policy, PolicyRevision: t.PolicyRevision, Marks: t.Marks,
		SessionID: t.SessionID, CreatedAt: t.CreatedAt, Deadline: t.Deadline, EndedAt: t.EndedAt, EndReason: t.EndReason,
	}
	if t.EndedAt != nil {
		view.State = sdk.TaskEnded
	}
	return t.ID, view
}

func (t *task) holder() tenants.Holder {
	return tenants.Holder{TaskID: t.ID, IdentityID: t.IdentityID, Customer: t.Customer}
}

// follows reports whether the task takes its deadline and its end from the session.
func (t *task) follows(row *session) bool { return t.SessionID == row.ID }

func inTask(id string) store.Clause { return store.Where("task_id = ?", id) }

func lockTask(tx *store.Tx, id string) (*task, error) {
	return store.Get[task](tx, store.ByID(id), store.ForUpdate)
}

func ownTaskOnly(caller *tenants.Caller) store.Clause {
	return store.If(caller.TaskID != "", store.ByID(caller.TaskID))
}

func findTask(tx *store.Tx, caller *tenants.Caller, id string, clauses ...store.Clause) (*task, error) {
	return store.Find[task](tx, "task", id, append(clauses, ownTaskOnly(caller))...)
}

// workIn locks a task that the caller is to add a session or a token to. That
// work counts as the owner's, so nobody else may.
func workIn(tx *store.Tx, caller *tenants.Caller, id string) (*task, error) {
	found, err := findTask(tx, caller, id, store.ForUpdate)
	switch {
	case err != nil:
		return nil, err
	case found.IdentityID != caller.ID || found.RunID != caller.RunID():
		return nil, problem.New(sdk.CodeForbidden, "only the task's owner and its tokens can work in it")
	case found.EndedAt != nil || (found.SessionID == "" && !time.Now().Before(found.Deadline)):
		return nil, problem.New(sdk.CodeTaskEnded, "the task has ended: %s", cmp.Or(found.EndReason, wire.EndTimeout))
	default:
		return found, nil
	}
}

func newTask(caller *tenants.Caller, purpose, customer string) (*task, error) {
	return &task{ID: ids.New("tsk"), IdentityID: caller.ID, Purpose: purpose, Customer: customer, CreatedAt: store.Now(), Probing: Probing{Platform: caller.IsPlatform()}},
		cmp.Or(tenants.CheckLine("purpose", purpose), tenants.CheckCustomer("customer", customer))
}

// taskFor returns the task that a new session joins, or one of its own, not yet stored.
func taskFor(tx *store.Tx, caller *tenants.Caller, row *session, request sdk.SessionRequest) (*task, error) {
	id := cmp.Or(request.TaskID, caller.TaskID)
	if id == "" {
		own, err := newTask(caller, request.Purpose, request.Customer)
		own.SessionID = row.ID
		return own, err
	}
	found, err := workIn(tx, caller, id)
	switch {
	case err != nil:
		return nil, err
	case found.SessionID != "":
		return nil, problem.Invalid("task_id", "that task was made for one session; create a task to hold several")
	case cmp.Or(request.Customer, found.Customer) != found.Customer:
		return nil, problem.Invalid("customer", "differs from the task's, which cannot change")
	case cmp.Or(request.Purpose, found.Purpose) != found.Purpose:
		return nil, problem.Invalid("purpose", "differs from the task's, which cannot change")
	default:
		return found, nil
	}
}

// CreateTask starts a task, owned by the caller.
func (s *Service) CreateTask(ctx context.Context, caller *tenants.Caller, request sdk.TaskRequest, idempotencyKey string) (*sdk.Task, error) {
	fresh, err := newTask(caller, request.Purpose, request.Customer)
	if err := cmp.Or(caller.Require(sdk.ActionTasksWrite), err); err != nil {
		return nil, err
	}
	fresh.Budget, fresh.Deadline = request.Budget, fresh.CreatedAt.Add(seconds(cmp.Or(request.TimeoutSeconds, 3600)))
	return store.Show(store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*task, error) {
		if err := cmp.Or(tenants.LockActive(tx), requireUnlatched(tx, &session{Holder: fresh.holder()})); err != nil {
			return nil, err
		}
		return store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, request, func() (*task, error) {
			if request.Policy != "" {
				if _, err := fresh.pin(tx, caller, request.Policy); err != nil {
					return nil, err
				}
			}
			return fresh, cmp.Or(store.Insert(tx, fresh), s.Evidence.Append(tx, fresh.deed(caller.Actor(), "task.create", request)))
		})
	}))
}

// GetTask returns one task.
func (s *Service) GetTask(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Task, error) {
	return store.Show(tenants.Read(ctx, s.DB, caller, sdk.ActionTasksRead, func(tx *store.Tx) (*task, error) { return findTask(tx, caller, id) }))
}

// ListTasks returns a page of the tasks that match.
func (s *Service) ListTasks(ctx context.Context, caller *tenants.Caller, filter sdk.TaskFilter, paging store.Paging) (*sdk.Page[sdk.Task], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionTasksRead, func(tx *store.Tx) (*sdk.Page[sdk.Task], error) {
		return store.Page[task](tx, paging, ownTaskOnly(caller),
			store.If(filter.State == sdk.TaskActive, isLive),
			store.If(filter.State == sdk.TaskEnded, store.Where("ended_at IS NOT NULL")),
			store.If(filter.Customer != "", store.Where("customer = ?", filter.Customer)),
			store.If(filter.OwnerID != "", store.Where("identity_id = ?", filter.OwnerID)))
	})
}

// EndTask ends a task's tokens first, and then its sessions.
func (s *Service) EndTask(ctx context.Context, caller *tenants.Caller, id string) error {
	if err := caller.Require(sdk.ActionTasksWrite); err != nil {
		return err
	}
	err := s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		own, err := findTask(tx, caller, id)
		if err != nil {
			return err
		}
		return s.markTaskEnded(tx, own, wire.EndDeleted, caller.Actor())
	})
	if err != nil {
		return err
	}
	return s.endWhere(ctx, caller.Scope(), wire.End{Reason: wire.EndTaskEnded}, inTask(id))
}

func (s *Service) markTaskEnded(tx *store.Tx, own *task, reason string, by *sdk.Actor) error {
	if ended, err := store.Change[task](tx, store.Set{"ended_at": store.Now(), "end_reason": reason, "ending": reason != wire.CodeSessionEnded}, store.ByID(own.ID), isLive); ended == 0 {
		return err
	}
	if reason != wire.CodeSessionEnded { // else the session's own record says it
		s.Evidence.Note(tx, own.deed(by, "task.end", wire.End{Reason: reason}))
	}
	return s.Tenants.EndTokens(tx, own.ID)
}

// endTasks ends the live tasks that match. Their sessions follow in finishEnded.
func (s *Service) endTasks(ctx context.Context, scope store.Scope, reason string, condition store.Clause) error {
	open, err := store.View(ctx, s.DB, scope, func(tx *store.Tx) ([]task, error) { return store.List[task](tx, isLive, condition) })
	for _, row := range open {
		err = errors.Join(err, s.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error { return s.markTaskEnded(tx, &row, reason, nil) }))
	}
	return err
}

// leaveTask ends what existed only for a session that has ended.
func (s *Service) leaveTask(tx *store.Tx, row *session) error {
	own, err := lockTask(tx, row.TaskID)
	if err != nil {
		return err
	}
	if own.follows(row) {
		return s.markTaskEnded(tx, own, wire.CodeSessionEnded, nil)
	}
	return s.Tenants.EndSessionTokens(tx, own.ID, row.ID)
}
