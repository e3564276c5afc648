package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (v *visit) workers() templ.Component {
	page := got(v.Scheduler.ListWorkers(v.ctx, v.caller, store.Paging{Cursor: v.paging().Cursor, Limit: 100}))(v)
	members := map[string][]sdk.Worker{}
	for _, worker := range page.Items {
		members[worker.Pool] = append(members[worker.Pool], worker)
	}
	return v.workersPage(got(v.Scheduler.ListPools(v.ctx, v.caller, everything))(v).Items, members, page.NextCursor, got(v.Scheduler.ListJoinTokens(v.ctx, v.caller, everything))(v).Items)
}

func (v *visit) putPool() templ.Component {
	settings := sdk.PoolSettings{Tiers: v.checked("tiers"), Labels: v.pairs("labels"), Tenant: v.field("tenant")}
	if len(settings.Tiers) == 0 {
		v.ok(problem.Invalid("tiers", "tick at least one"))
	}
	if v.valid(settings) {
		got(v.Scheduler.PutPool(v.ctx, v.caller, v.field("name"), settings))(v)
	}
	return v.then()
}

func (v *visit) deletePool() templ.Component {
	v.ok(v.Scheduler.DeletePool(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) createJoinToken() templ.Component {
	if request := (sdk.JoinTokenRequest{Pool: v.field("pool"), Uses: v.number("uses"), TTLSeconds: v.number("ttl_seconds")}); v.valid(request) {
		return v.joinTokenMade(got(v.Scheduler.CreateJoinToken(v.ctx, v.caller, request))(v))
	}
	return nil
}

func (v *visit) revokeJoinToken() templ.Component {
	v.ok(v.Scheduler.RevokeJoinToken(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) changeWorker() templ.Component {
	if change := (sdk.WorkerChange{State: v.field("state")}); v.valid(change) {
		got(v.Scheduler.ChangeWorker(v.ctx, v.caller, v.id(), change))(v)
	}
	return v.then()
}

func (v *visit) revokeWorker() templ.Component {
	v.ok(v.Sessions.RevokeWorker(v.ctx, v.caller, v.id()))
	return v.then()
}
