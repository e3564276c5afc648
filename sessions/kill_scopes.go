package sessions

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// mayKill lets whoever can end a session or a task kill it too.
func mayKill(caller *tenants.Caller, scope string) error {
	if lesser := map[string]string{sdk.KillSession: sdk.ActionSessionsDelete, sdk.KillTask: sdk.ActionTasksWrite}[scope]; caller.Can(lesser) {
		return nil
	}
	return caller.Require(sdk.ActionKillsWrite)
}

// aim returns a request's target as it is stored. One that names nothing is an
// error, since a slip must not pass for a kill.
func aim(tx *store.Tx, caller *tenants.Caller, request sdk.KillRequest) (target string, err error) {
	if err := cmp.Or(mayKill(caller, request.Scope), tenants.CheckLine("target", request.Target)); err != nil {
		return "", err
	} else if target = request.Target; target == "" && request.Scope != sdk.KillTenant {
		return "", problem.Invalid("target", "is required for a %s", request.Scope)
	}
	switch request.Scope {
	case sdk.KillSession:
		_, err = store.Find[session](tx, "session", target, visibleTo(caller)...)
	case sdk.KillTask:
		_, err = findTask(tx, caller, target)
	case sdk.KillIdentity:
		target, err = tenants.IdentityToKill(tx, caller, target)
	case sdk.KillCustomer:
		err = requireSome[task](tx, "customer", store.Where("customer = ?", target))
	case sdk.KillSecret:
		err = requireSome[tenants.Secret](tx, "secret", store.Where("name = ?", target))
	case sdk.KillPolicy:
		var found *tenants.Revision
		if found, err = tenants.FindRevision(tx, target); err != nil {
			found, err = tenants.FindRevision(tx, tenants.Label(target, 1)) // it may have been deleted
		}
		if err == nil && found.IsLimit {
			err = problem.Invalid("target", "a ceiling or a narrowing is not a policy; kill the tenant or the session")
		} else if err == nil && strings.Contains(target, "@") {
			target = found.Layer().Name
		}
	case sdk.KillImage:
		if digest.Digest(target).Validate() != nil {
			err = problem.Invalid("target", "an image is named by its digest, such as sha256:…")
		}
	case sdk.KillTenant:
		if !slices.ContainsFunc(caller.Tenants, func(t sdk.TenantName) bool {
			return t.ID == caller.TenantID && slices.Contains([]string{"", t.ID, t.Name}, target)
		}) {
			err = caller.RequireOperator()
		}
		target = caller.TenantID
	}
	return target, err
}

func requireSome[Row any](tx *store.Tx, resource string, matching store.Clause) error {
	found, err := store.Maybe[Row](tx, matching)
	if err == nil && found == nil {
		return problem.NotFound(resource)
	}
	return err
}

// covers says whether a session is in an order's scope. It is the one test, for kills and for admission.
func (o *Order) covers(tx *store.Tx) (func(*session) bool, error) {
	var workers []string
	var current *tenants.Revision
	var err error
	switch o.Scope {
	case sdk.KillPool:
		workers, err = scheduler.WorkersOf(tx, o.Target)
	case sdk.KillPolicy:
		if current, err = tenants.FindRevision(tx, o.Target); sdk.HasCode(err, sdk.CodeNotFound) {
			err = nil
		}
	}
	return func(row *session) bool {
		switch o.Scope {
		case sdk.KillSecret:
			return slices.Contains(row.secretNames(), o.Target)
		case sdk.KillPolicy:
			return row.Policy == o.Target || row.policyLabel() == o.Target || (current != nil && current.IsCurrent && row.Policy == current.Name)
		case sdk.KillPool:
			return slices.Contains(workers, row.WorkerID)
		default:
			return o.Target == map[string]string{
				sdk.KillSession: row.ID, sdk.KillTask: row.TaskID, sdk.KillIdentity: row.IdentityID, sdk.KillCustomer: row.Customer,
				sdk.KillImage: row.Image, sdk.KillWorker: row.WorkerID, sdk.KillTenant: tx.TenantID(), sdk.KillEverything: "",
			}[o.Scope]
		}
	}, err
}

// reach includes a session that is queued or paused, and one that has ended, until its worker has confirmed that.
func (o *Order) reach(tx *store.Tx, clauses ...store.Clause) ([]session, error) {
	covers, errCovers := o.covers(tx)
	rows, err := store.List[session](tx, append(clauses, store.Where(`id IN (SELECT session_id FROM reservations WHERE tenant_id = ?
		UNION ALL SELECT session_id FROM queue_entries WHERE tenant_id = ?
		UNION ALL SELECT id FROM sessions WHERE tenant_id = ? AND paused_at IS NOT NULL AND ended_at IS NULL)`, tx.TenantID(), tx.TenantID(), tx.TenantID()),
		store.If(o.Scope == sdk.KillSession, store.ByID(o.Target)), store.If(o.Scope == sdk.KillTask, inTask(o.Target)), store.OrderBy("id"))...)
	return slices.DeleteFunc(rows, func(row session) bool { return !covers(&row) }), cmp.Or(errCovers, err)
}

// revokes returns the conditions on the task tokens and the approvals that a kill takes away.
func (o *Order) revokes(hit []session) (tokens, approvals store.Clause) {
	taskIDs := []string{}
	for _, row := range hit {
		taskIDs = append(taskIDs, row.TaskID)
	}
	both := store.Where("task_id IN ?", taskIDs)
	switch o.Scope {
	case sdk.KillSession:
		return store.Where("task_id IN ? AND (session_ids = ? OR EXISTS (SELECT 1 FROM tasks WHERE tasks.tenant_id = task_tokens.tenant_id AND tasks.id = task_id AND tasks.session_id = ?))",
				taskIDs, `["`+o.Target+`"]`, o.Target),
			store.Where("task_id IN ? AND (session_id = ? OR state = 'standing')", taskIDs, o.Target)
	case sdk.KillTask:
		both = inTask(o.Target)
	case sdk.KillIdentity:
		return store.Where("identity_id = ?", o.Target), store.Where("identity_id = ? OR asker_id = ?", o.Target, o.Target)
	case sdk.KillCustomer:
		both = store.Where("customer = ?", o.Target)
	case sdk.KillTenant, sdk.KillEverything:
		both = store.Where("TRUE")
	}
	return both, both
}

// requireUnlatched fails if a latch covers a session, or what is known of one. The tenant
// must be locked. For an operator's latch, so must the session's worker be, as Place leaves it.
func requireUnlatched(tx *store.Tx, row *session) error {
	own, errOwn := store.List[kill](tx, isLatched, store.Where("scope <> ? AND parent_id = ''", sdk.KillSession))
	orders, err := store.Aggregate[platformKill, []Order](tx, "id, scope, target", isLatched)
	for _, k := range own {
		orders = append(orders, k.Order)
	}
	for _, order := range orders {
		if covers, err := order.covers(tx); err != nil || covers(row) {
			return cmp.Or(err, tenants.Killed(order.ID, order.Scope, order.Target))
		}
	}
	return cmp.Or(errOwn, err)
}

// tenantsWithSessions adds those whose sessions are all paused, which a kill reaches last.
func tenantsWithSessions(tx *store.Tx) ([]string, error) {
	busy, errBusy := busyTenants(tx)
	paused, err := store.Aggregate[session, []string](tx, "DISTINCT tenant_id", isLive, store.Where("paused_at IS NOT NULL"))
	return union(busy, paused), cmp.Or(errBusy, err)
}

// PreviewKill says what a kill would hit.
func (s *Service) PreviewKill(ctx context.Context, caller *tenants.Caller, request sdk.KillRequest) (*sdk.Reach, error) {
	reach, operators := &sdk.Reach{Sessions: []sdk.Hit{}}, isOperators(caller, request)
	order, scope, err := Order{Scope: request.Scope}, caller.Scope(), caller.RequireTenant()
	if operators {
		order.Target, err = s.aimAsOperator(ctx, caller, request)
		scope = store.Platform
	}
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, scope, func(tx *store.Tx) (_ *sdk.Reach, err error) {
		tenantIDs := []string{caller.TenantID}
		if operators {
			tenantIDs, err = tenantsWithSessions(tx)
		} else {
			order.Target, err = aim(tx, caller, request)
		}
		for i := 0; i < len(tenantIDs) && err == nil; i++ {
			var rows []session
			rows, err = order.reach(tx.Within(tenantIDs[i]))
			for _, row := range rows {
				reach.Sessions = append(reach.Sessions, sdk.Hit{SessionID: row.ID, TenantID: row.TenantID, WorkerID: row.WorkerID})
			}
		}
		return reach, err
	})
}
