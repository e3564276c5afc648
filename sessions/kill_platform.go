package sessions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const platformPrefix = "kip"

// platformKill is an operator's latch. It does its work through one kill in each tenant.
type platformKill struct {
	Order
	// Spread is set once every tenant has been reached.
	Spread bool
}

func isOperators(caller *tenants.Caller, request sdk.KillRequest) bool {
	return request.Scope == sdk.KillPool || request.Scope == sdk.KillEverything || (request.Scope == sdk.KillTenant && request.Target != "" && caller.Operator)
}

func (s *Service) aimAsOperator(ctx context.Context, caller *tenants.Caller, request sdk.KillRequest) (string, error) {
	switch err := cmp.Or(caller.RequireOperator(), tenants.CheckLine("target", request.Target)); {
	case err != nil:
		return "", err
	case request.Scope == sdk.KillTenant:
		found, err := s.Tenants.GetTenant(ctx, caller, request.Target)
		return cmp.Or(found, &sdk.Tenant{}).ID, err
	case request.Scope == sdk.KillPool:
		workers, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]string, error) { return scheduler.WorkersOf(tx, request.Target) })
		if len(workers) == 0 {
			err = cmp.Or(err, error(problem.NotFound("pool")))
		}
		return request.Target, err
	case request.Target != "":
		return "", problem.Invalid("target", "everything has none")
	default:
		return "", nil
	}
}

func (s *Service) killAsOperator(ctx context.Context, caller *tenants.Caller, request sdk.KillRequest) (*sdk.Kill, error) {
	target, err := s.aimAsOperator(ctx, caller, request)
	if err != nil {
		return nil, err
	}
	order := newOrder(platformPrefix, request.Scope, target, request.KillOrder, caller.Actor())
	k, err := s.latchPlatform(ctx, order, order.same())
	if err != nil {
		return nil, err
	}
	hit, err := s.spread(ctx, k.ID, busyTenants)
	if s.awaitHalt(ctx, hit); err == nil {
		err = s.finishSpreading(ctx)
	}
	if err != nil {
		return nil, err
	}
	return s.platformReceipt(ctx, k.ID)
}

// latchPlatform commits after every admission that could have missed it.
func (s *Service) latchPlatform(ctx context.Context, order Order, same store.Clause) (k *platformKill, err error) {
	err = s.insist(ctx, store.Platform, func(tx *store.Tx) (err error) {
		errLock := scheduler.AwaitPlacements(tx)
		if k, err = store.Maybe[platformKill](tx, same); k != nil || cmp.Or(errLock, err) != nil {
			return cmp.Or(errLock, err)
		}
		k = &platformKill{Order: order}
		tx.OnCommit(func() {
			s.Log.Warn("kill", "id", k.ID, "scope", k.Scope, "target", k.Target, "by", k.Actor.Name, "reason", k.Reason)
		})
		return store.Insert(tx, k)
	})
	return k, err
}

func busyTenants(tx *store.Tx) ([]string, error) {
	return store.Aggregate[scheduler.Reservation, []string](tx, "DISTINCT tenant_id", store.OrderBy("tenant_id"))
}

// spread gives tenants their part of an operator's kill, unless that has been lifted.
func (s *Service) spread(ctx context.Context, id string, which func(*store.Tx) ([]string, error)) (hit []session, _ error) {
	err := s.insist(ctx, store.Platform, func(tx *store.Tx) error {
		parent, errParent := store.Maybe[platformKill](tx, store.ByID(id), isLatched, store.ForUpdate)
		tenantIDs, err := which(tx)
		if hit = nil; parent == nil || err != nil {
			return cmp.Or(errParent, err)
		}
		for _, tenantID := range tenantIDs {
			part := &kill{Order: parent.Order, ParentID: parent.ID, overrules: true}
			if part.ID = ids.New("kil"); parent.Scope == sdk.KillTenant && tenantID != parent.Target {
				continue
			} else if err := tenants.Lock(tx.Within(tenantID)); errors.Is(err, store.ErrNotFound) {
				continue
			}
			rows, err := s.latch(tx.Within(tenantID), part)
			if hit = append(hit, rows...); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return hit, nil
}

// finishSpreading reaches the tenants with nothing running, and any that a crash left out.
func (s *Service) finishSpreading(ctx context.Context) error {
	waiting, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]platformKill, error) {
		return store.List[platformKill](tx, isLatched, store.Where("NOT spread"))
	})
	for _, k := range waiting {
		hit, failed := s.spread(ctx, k.ID, func(tx *store.Tx) ([]string, error) {
			_, errMark := store.Change[platformKill](tx, store.Set{"spread": true}, store.ByID(k.ID))
			all, err := tenants.All(tx)
			return all, cmp.Or(errMark, err)
		})
		err = errors.Join(err, failed)
		go s.awaitHalt(ctx, slices.DeleteFunc(hit, func(row session) bool { return !row.Unconfirmed }))
	}
	return err
}

// adoptHalt turns a halt on a worker's host into a kill of that worker.
func (s *Service) adoptHalt(ctx context.Context, workerID string, request wire.SyncRequest) error {
	halt := request.Halt
	by := &sdk.Actor{ID: workerID, Kind: "host", Name: text.Visible(text.Clip(halt.By, 256))}
	reason := "halted on its host at " + halt.Time.UTC().Format(time.RFC3339) + ": " + text.Clip(halt.Reason, 1024)
	order := newOrder(platformPrefix, sdk.KillWorker, workerID, sdk.KillOrder{Reason: reason}, by)
	// The same halt is always the same kill, so one that was lifted is not made again.
	order.ID = platformPrefix + strings.TrimPrefix(halt.ID, platformPrefix)
	if !ids.Valid(order.ID) {
		return wire.Errorf(wire.CodeInvalid, "%.100q is not a halt's ID", halt.ID)
	}
	// While one is latched a worker gets no other, which would each lock the whole fleet.
	known, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (int64, error) {
		return store.Count[platformKill](tx, store.Where("(id = ? AND (spread OR NOT latched)) OR (id <> ? AND latched AND scope = ? AND target = ?)", order.ID, order.ID, order.Scope, workerID))
	})
	if known > 0 || err != nil {
		return err
	}
	ctx = store.Urgent(context.WithoutCancel(ctx))
	k, err := s.latchPlatform(ctx, order, store.ByID(order.ID))
	if err != nil || k.Spread {
		return err
	}
	return cmp.Or(s.noteHaltOfLost(ctx, k.Order, request.Observed), s.finishSpreading(ctx))
}

// noteHaltOfLost tells of a halt that came so late that the server had given its sessions up.
func (s *Service) noteHaltOfLost(ctx context.Context, order Order, observed []wire.Observation) error {
	sessionIDs := []string{}
	for _, seen := range observed {
		sessionIDs = append(sessionIDs, seen.SessionID)
	}
	lost, err := s.listRows(ctx, store.Platform, store.Where("id IN ? AND worker_id = ? AND end_reason = ?", sessionIDs, order.Target, wire.EndWorkerLost))
	for _, row := range lost {
		draft := row.draft("session.halt", sdk.OutcomeSucceeded, map[string]string{"kill_id": order.ID, "reason": order.Reason})
		draft.Actor = &order.Actor
		s.Evidence.Later(row.TenantID, draft)
	}
	return err
}

func (s *Service) platformReceipt(ctx context.Context, id string) (*sdk.Kill, error) {
	return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Kill, error) {
		found, err := store.Find[platformKill](tx, "kill", id)
		if err != nil {
			return nil, err
		}
		receipt := store.ItemOf(found)
		receipt.TokensRevoked, err = store.Aggregate[kill, int64](tx, "COALESCE(SUM(tokens), 0)", store.Where("parent_id = ?", id))
		err = cmp.Or(err, addHits(tx, receipt, store.Where("kill_id IN (SELECT id FROM kills WHERE parent_id = ?)", id)))
		receipt.Confirmed = receipt.Confirmed && found.Spread
		return receipt, err
	})
}
