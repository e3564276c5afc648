package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Order is what a tenant's kill and an operator's share. GORM embeds only what is exported.
type Order struct {
	ID                          string `gorm:"primaryKey"`
	Scope, Target, Mode, Reason string
	Actor                       sdk.Actor `gorm:"serializer:json"`
	CreatedAt                   time.Time
	Latched                     bool
	Lift                        *sdk.Lift `gorm:"serializer:json"`
}

type kill struct {
	store.Owned
	Order
	ParentID string
	Tokens   int64
	Drill    bool
	// overrules is set if it may destroy what an earlier kill keeps for inspection.
	overrules bool
	// spares is what an operator keeps, which a tenant cannot overrule.
	spares []string
}

const maxIdleLatches = 100

// heldByKill is the condition on a tenant's sessions that a latched kill has hit, or if its second argument says so, an operator's.
const heldByKill = `EXISTS (SELECT 1 FROM kill_hits JOIN kills ON kills.tenant_id = kill_hits.tenant_id AND kills.id = kill_id
	WHERE kills.tenant_id = ? AND session_id = sessions.id AND latched AND (parent_id <> '' OR NOT ?))`

var isLatched = store.Where("latched")

func newOrder(prefix, scope, target string, how sdk.KillOrder, by *sdk.Actor) Order {
	mode := cmp.Or(how.Mode, sdk.ModeQuarantine)
	return Order{
		ID: ids.New(prefix), Scope: scope, Target: target, Mode: mode, Actor: *by, CreatedAt: store.Now(),
		// A kill is never refused over its wording.
		Reason: strings.Join(strings.FieldsFunc(how.Reason, unicode.IsControl), " "),
		// Nothing can enter a session that has been destroyed.
		Latched: scope != sdk.KillSession || mode != sdk.ModeDestroy,
	}
}

// same finds the kill that this one repeats.
func (o *Order) same() store.Clause {
	return store.Where("scope = ? AND target = ? AND mode = ? AND latched = ?", o.Scope, o.Target, o.Mode, o.Latched)
}

// Kill stops everything in a scope and latches it. It then waits a while for the workers' word.
func (s *Service) Kill(ctx context.Context, caller *tenants.Caller, request sdk.KillRequest) (*sdk.Kill, error) {
	ctx = context.WithoutCancel(ctx)
	if isOperators(caller, request) {
		return s.killAsOperator(store.Urgent(ctx), caller, request)
	}
	// A quarantine holds its quota until a person comes, which is not for an agent to choose.
	if caller.TaskID != "" {
		if request.Mode = cmp.Or(request.Mode, sdk.ModeDestroy); request.Mode != sdk.ModeDestroy {
			return nil, problem.New(sdk.CodeForbidden, "a task token can only destroy")
		}
	}
	// A refusal costs only a read, since no rate limit stands in front of this.
	if err := caller.RequireTenant(); err != nil {
		return nil, err
	} else if _, err := store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (string, error) { return aim(tx, caller, request) }); err != nil {
		return nil, err
	}
	leave := s.enterUrgentLane(ctx, caller)
	id, hit, err := s.commitKill(ctx, caller.TenantID, func(tx *store.Tx) (kill, error) {
		target, err := aim(tx, caller, request)
		return kill{Order: newOrder("kil", request.Scope, target, request.KillOrder, caller.Actor()), overrules: caller.Can(sdk.ActionKillsLift), Drill: caller.RunID() != ""}, err
	})
	if leave(); err != nil {
		return nil, err
	}
	s.awaitHalt(ctx, hit)
	return store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.Kill, error) { return tenantReceipt(tx, id) })
}

// enterUrgentLane lets a tenant have one urgent write from its people and one from its
// machines, so that a flood of kills holds up neither another tenant nor its own people.
func (s *Service) enterUrgentLane(ctx context.Context, caller *tenants.Caller) (leave func()) {
	machine := caller.Kind == sdk.KindServiceAccount || caller.Kind == sdk.KindTaskToken
	leave, _ = s.lanes.Take(context.WithoutCancel(ctx), fmt.Sprint(caller.TenantID, machine), 1) // a kill outlives its call
	return leave
}

// commitKill latches ahead of other work. The caller then tells the workers.
func (s *Service) commitKill(ctx context.Context, tenantID string, prepare func(*store.Tx) (kill, error)) (id string, hit []session, err error) {
	err = s.insist(store.Urgent(ctx), store.Tenant(tenantID), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		k, err := prepare(tx)
		if err = cmp.Or(errLock, err); err == nil {
			hit, err = s.latch(tx, &k)
		}
		id = k.ID
		return err
	})
	return id, hit, err
}

// insist tries again after a failure that is not a refusal, such as a deadlock.
func (s *Service) insist(ctx context.Context, scope store.Scope, work func(*store.Tx) error) (err error) {
	for range 3 {
		if err = s.DB.Update(ctx, scope, work); err == nil || errors.As(err, new(*sdk.Problem)) {
			break
		}
	}
	return err
}

// latch commits a kill's latch and its revocations, and returns the sessions whose
// workers must be told. The tenant must be locked. Its cost hardly grows with their number.
func (s *Service) latch(tx *store.Tx, k *kill) ([]session, error) {
	earlier, errEarlier := store.Maybe[kill](tx, k.same(), store.Where("parent_id = ?", k.ParentID))
	rows, err := k.reach(tx, store.ForUpdate)
	if err := cmp.Or(errEarlier, err); err != nil {
		return nil, err
	}
	var known []string
	if earlier != nil {
		k.Order, k.Tokens = earlier.Order, earlier.Tokens
		known, err = store.Aggregate[killHit, []string](tx, "session_id", store.Where("kill_id = ?", k.ID))
	} else if len(rows) == 0 && (k.Scope == sdk.KillPool || k.Scope == sdk.KillWorker) {
		return nil, nil // it is nothing to this tenant
	} else if len(rows) == 0 && k.Scope == sdk.KillImage {
		// Any digest will do as a target, and each latch is looked at by every create.
		err = store.RequireRoom[kill](tx, "latched images", maxIdleLatches, isLatched, store.Where("scope = ?", k.Scope))
	}
	if k.overrules && k.ParentID == "" && err == nil {
		k.spares, err = store.Aggregate[session, []string](tx, "id", isLive, store.Where(heldByKill, tx.TenantID(), true))
	}
	if err != nil {
		return nil, err
	}
	tokens, approvals := k.revokes(rows)
	revoked, errTokens := s.Tenants.RevokeTokens(tx, tokens)
	if k.Tokens += revoked; earlier == nil {
		err = store.Insert(tx, k)
		s.Evidence.Note(tx, k.record("kill.create", &k.Actor, rows))
	}
	var fresh []*session
	for i := range rows {
		if row := &rows[i]; !slices.Contains(known, row.ID) || (k.dooms(row) && !row.Doomed) {
			fresh = append(fresh, row)
		}
	}
	return rows, cmp.Or(err, errTokens, s.quarantine(tx, k, fresh), s.Approvals.Void(tx, approvals, "the kill "+k.ID+" came first"))
}

// dooms includes a session that never ran, since it has nothing to inspect.
func (k *kill) dooms(row *session) bool {
	return row.Doomed || !row.live() || row.StartedAt == nil || (k.Mode == sdk.ModeDestroy && (!row.quarantined() || (k.overrules && !slices.Contains(k.spares, row.ID))))
}

// quarantine is the first step of either mode. A session that is doomed ends once its network is cut.
func (s *Service) quarantine(tx *store.Tx, k *kill, rows []*session) error {
	if len(rows) == 0 {
		return nil
	}
	var all, live, doomed, kept, still []string
	var hits [][]any
	var drafts []evidence.Draft
	now, detail := store.Now(), strings.TrimSuffix("by the kill "+k.ID+": "+k.Reason, ": ")
	for _, row := range rows {
		dooms := k.dooms(row)
		if all = append(all, row.ID); row.live() {
			if live = append(live, row.ID); !dooms {
				kept = append(kept, row.ID)
			} else if !row.Doomed {
				doomed, row.EndReason, row.EndDetail = append(doomed, row.ID), wire.EndKilled, detail
			}
			if !dooms && row.WorkerID == "" {
				still = append(still, row.ID)
			}
			row.PausingID = ""
			row.State, row.QuarantinedAt, row.Doomed = sdk.StateQuarantined, cmp.Or(row.QuarantinedAt, &now), dooms
			draft := row.draft("session.quarantine", sdk.OutcomeSucceeded, map[string]any{"kill_id": k.ID, "destroy": dooms, "reason": k.Reason})
			draft.Actor = &k.Actor
			drafts = append(drafts, draft)
		}
		row.Revision, row.Unconfirmed = row.Revision+1, true
		hits = append(hits, []any{row.ID, k.ID, row.WorkerID, row.Revision, dooms})
	}
	_, errAll := store.Change[session](tx, store.Set{"revision": store.Expr("revision + 1"), "unconfirmed": true}, store.Where("id IN ?", all))
	_, errLive := store.Change[session](tx, store.Set{
		"state": sdk.StateQuarantined, "quarantined_at": store.Expr("COALESCE(quarantined_at, ?)", now), "pausing_id": "", "pausing_until": nil,
	}, store.Where("id IN ?", live))
	_, errLinks := store.Delete[link](tx, store.Where("session_id IN ?", all))
	_, errDoomed := store.Change[session](tx, dooming(detail), store.Where("id IN ?", doomed))
	_, errHits := store.Delete[killHit](tx, store.Where("kill_id = ? AND session_id IN ?", k.ID, all))
	if !k.Latched {
		kept = nil // the earlier kill holds them
	}
	s.Evidence.Note(tx, drafts...)
	return cmp.Or(errAll, errLive, errLinks, errDoomed, errHits,
		store.InsertMany[killHit](tx, "session_id, kill_id, worker_id, revision, doomed", hits), confirmStill(tx, k.ID, still), evidence.HoldFor(tx, k.ID, kept))
}

// confirmStill fills in the receipt for sessions that are paused, of which nothing runs anywhere.
func confirmStill(tx *store.Tx, killID string, sessionIDs []string) error {
	if sessionIDs == nil {
		return nil
	}
	_, errHits := store.Change[killHit](tx, store.Set{"cut_at": store.Now(), "frozen_at": store.Now()}, store.Where("kill_id = ? AND session_id IN ?", killID, sessionIDs))
	_, err := store.Change[session](tx, store.Set{"unconfirmed": false}, store.Where("id IN ?", sessionIDs))
	return cmp.Or(errHits, err)
}

func dooming(detail string) store.Set {
	return store.Set{"doomed": true, "end_reason": wire.EndKilled, "end_detail": detail}
}

func (k *kill) record(kind string, by *sdk.Actor, rows []session) evidence.Draft {
	_, shown := k.View()
	draft := evidence.NewDraft(kind, sdk.OutcomeSucceeded, shown)
	if draft.Actor, draft.Count, draft.Drill = by, int64(len(rows)), k.Drill; k.Scope == sdk.KillTask {
		draft.TaskID = k.Target
	}
	return draft
}
