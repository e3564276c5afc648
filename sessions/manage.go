package sessions

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

var states = append(slices.Clone(sdk.LiveStates), sdk.StateEnded, sdk.StateFailed)

var (
	isLive = store.Where("ended_at IS NULL")
	// canEnd leaves out what is kept for inspection.
	canEnd = store.Where("ended_at IS NULL AND (quarantined_at IS NULL OR doomed)")
)

// Get returns one session.
func (s *Service) Get(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Session, error) {
	return store.Show(s.find(ctx, caller, sdk.ActionSessionsRead, id))
}

// List returns a page of the sessions that match.
func (s *Service) List(ctx context.Context, caller *tenants.Caller, filter sdk.SessionFilter, paging store.Paging) (*sdk.Page[sdk.Session], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*sdk.Page[sdk.Session], error) {
		clauses, err := matching(caller, filter)
		if err != nil {
			return nil, err
		}
		return store.Page[session](tx, paging, clauses...)
	})
}

// Restricted reports whether a session was given less than its policy: narrowed, taken offline or quarantined.
func (s *Service) Restricted(ctx context.Context, caller *tenants.Caller, id string) (bool, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsRead, id)
	return err == nil && (row.Narrowings > 0 || row.Offline || row.QuarantinedAt != nil), err
}

func matching(caller *tenants.Caller, filter sdk.SessionFilter) ([]store.Clause, error) {
	for _, state := range filter.States {
		if !slices.Contains(states, state) {
			return nil, problem.Invalid("state", "%.100q is not one of %s", state, strings.Join(states, ", "))
		}
	}
	clauses := []store.Clause{
		store.If(len(filter.States) > 0, store.Where("state IN ?", filter.States)),
		store.If(filter.TaskID != "", inTask(filter.TaskID)),
		store.If(filter.Customer != "", store.Where("customer = ?", filter.Customer)),
		store.If(filter.Text != "", store.Where(`LOWER(id || ' ' || task_id || ' ' || purpose || ' ' || customer || ' ' || policy || ' ' || COALESCE(labels, '')) LIKE LOWER(?) ESCAPE '!'`,
			"%"+strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace(filter.Text)+"%")),
		store.If(filter.Template != "", store.Where("template = ?", filter.Template)),
		store.If(!filter.Since.IsZero(), store.Where("created_at >= ?", store.Time(filter.Since))),
		store.If(!filter.Until.IsZero(), store.Where("created_at < ?", store.Time(filter.Until))),
	}
	for name, value := range filter.Labels {
		clauses = append(clauses, store.Where(
			"id IN (SELECT session_id FROM session_labels WHERE tenant_id = ? AND name = ? AND value = ?)", caller.TenantID, name, value))
	}
	return visibleTo(caller, clauses...), checkLabels("label", filter.Labels)
}

// Extend makes a session last for at least timeout from now.
func (s *Service) Extend(ctx context.Context, caller *tenants.Caller, id string, timeout time.Duration) (*sdk.Session, error) {
	return s.moveTimeout(ctx, caller, id, timeout, false)
}

// SetTimeout is Extend that can also shorten.
func (s *Service) SetTimeout(ctx context.Context, caller *tenants.Caller, id string, timeout time.Duration) (*sdk.Session, error) {
	return s.moveTimeout(ctx, caller, id, timeout, true)
}

func (s *Service) moveTimeout(ctx context.Context, caller *tenants.Caller, id string, timeout time.Duration, shorten bool) (*sdk.Session, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsExtend, id)
	if err != nil {
		return nil, err
	}
	row, err = s.change(ctx, row, func(tx *store.Tx, current *session) error {
		if deadline := store.Now().Add(timeout); current.State == sdk.StateRunning && (shorten || deadline.After(current.ExpiresAt)) {
			return cmp.Or(current.extend(tx, caller, deadline),
				s.Evidence.Append(tx, current.deed(caller, "session.extend", map[string]time.Time{"expires_at": deadline})))
		}
		return nil
	})
	// The worker has a deadline of its own, so the extension counts once it knows.
	if err == nil && row.State == sdk.StateRunning {
		row, err = s.converge(ctx, row, nil)
	}
	if err == nil {
		err = row.requireRunning()
	}
	if err != nil {
		return nil, err
	}
	return store.ItemOf(row), nil
}

func (s *session) extend(tx *store.Tx, caller *tenants.Caller, deadline time.Time) error {
	own, err := lockTask(tx, s.TaskID)
	if err != nil {
		return err
	}
	// A task that follows its session moves with it, but no token can move its own task's end.
	if deadline.After(own.Deadline) && (!own.follows(s) || caller.TaskID != "") {
		return problem.Invalid("timeout_seconds", "the session cannot outlast its task, which ends at %s", own.Deadline.UTC().Format(time.RFC3339))
	}
	return cmp.Or(fitLength(tx, own, s, deadline), s.moveDeadline(tx, own, deadline))
}

// Delete ends a session in any state, and waits for its teardown. One that is
// quarantined takes someone who could lift that.
func (s *Service) Delete(ctx context.Context, caller *tenants.Caller, id string) error {
	row, err := s.find(ctx, caller, sdk.ActionSessionsDelete, id)
	if err != nil {
		return err
	}
	rows := []session{*row}
	if err := s.endAll(ctx, rows, wire.End{Reason: wire.EndDeleted}, caller.Actor()); err != nil || !rows[0].quarantined() {
		return err
	} else if !caller.Can(sdk.ActionKillsLift) {
		return rows[0].requireRunning()
	}
	_, err = s.Kill(ctx, caller, sdk.KillRequest{Scope: sdk.KillSession, Target: id, KillOrder: sdk.KillOrder{Mode: sdk.ModeDestroy, Reason: "deleted in quarantine"}})
	if current, failed := s.reload(ctx, row); cmp.Or(err, failed) != nil || !current.quarantined() {
		return cmp.Or(err, failed)
	}
	return problem.New(sdk.CodeSessionQuarantined, "the operator keeps the session in quarantine")
}

// DeleteByLabel ends every live session that has all of the labels.
func (s *Service) DeleteByLabel(ctx context.Context, caller *tenants.Caller, labels map[string]string) (*sdk.Deleted, error) {
	if err := caller.Require(sdk.ActionSessionsDelete); err != nil {
		return nil, err
	}
	if len(labels) == 0 {
		return nil, problem.Invalid("label", "give at least one, so that a slip cannot delete every session")
	}
	clauses, err := matching(caller, sdk.SessionFilter{Labels: labels})
	if err != nil {
		return nil, err
	}
	rows, err := s.listRows(ctx, caller.Scope(), append(clauses, canEnd)...)
	if err != nil {
		return nil, err
	}
	deleted := &sdk.Deleted{IDs: []string{}}
	for _, row := range rows {
		deleted.IDs = append(deleted.IDs, row.ID)
	}
	return deleted, s.endAll(ctx, rows, wire.End{Reason: wire.EndDeleted}, caller.Actor())
}

func (s *Service) listRows(ctx context.Context, scope store.Scope, clauses ...store.Clause) ([]session, error) {
	return store.View(ctx, s.DB, scope, func(tx *store.Tx) ([]session, error) { return store.List[session](tx, clauses...) })
}

func (s *Service) endWhere(ctx context.Context, scope store.Scope, end wire.End, condition store.Clause) error {
	rows, err := s.listRows(ctx, scope, canEnd, condition)
	if err != nil {
		return err
	}
	return s.endAll(ctx, rows, end, nil)
}

// endAll ends them all first, and only then waits for the teardowns.
func (s *Service) endAll(ctx context.Context, rows []session, end wire.End, by *sdk.Actor) error {
	for i := range rows {
		ended, err := s.end(context.WithoutCancel(ctx), &rows[i], end, by)
		if err != nil {
			return err
		}
		rows[i] = *ended
	}
	var teardowns errgroup.Group
	teardowns.SetLimit(16)
	// After this, the workers' syncs finish the job.
	patience := time.Now().Add(teardownWait)
	for i := 0; i < len(rows) && time.Now().Before(patience); i++ {
		teardowns.Go(func() error {
			if !rows[i].live() {
				s.awaitTeardown(ctx, &rows[i])
			}
			return nil
		})
	}
	return teardowns.Wait()
}
