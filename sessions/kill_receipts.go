package sessions

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// killHit is one line of a receipt.
type killHit struct {
	store.Owned
	KillID    string `gorm:"primaryKey"`
	SessionID string `gorm:"primaryKey"`
	WorkerID  string
	// Revision is that of the assignment which the worker must confirm.
	Revision                     int64
	Doomed                       bool
	CutAt, FrozenAt, DestroyedAt *time.Time
}

// awaited leaves out a quarantine that was lifted unconfirmed, which a later kill's confirmation says nothing of.
var awaited = store.Where("doomed OR cut_at IS NOT NULL OR kill_id IN (SELECT id FROM kills WHERE kills.tenant_id = kill_hits.tenant_id AND latched)")

// awaitHalt tells workers of a kill, and waits a while for them. Their syncs make good whatever this misses.
func (s *Service) awaitHalt(ctx context.Context, rows []session) {
	byWorker := map[string][]session{}
	for _, row := range rows {
		byWorker[row.WorkerID] = append(byWorker[row.WorkerID], row)
	}
	var workers sync.WaitGroup
	for workerID, rows := range byWorker {
		workers.Go(func() { s.halt(workerID, rows) })
	}
	done := make(chan struct{})
	go func() { workers.Wait(); close(done) }()
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(rolloutWait):
	}
}

// halt has one worker cut all the networks in one call, and only then follows each session to its end.
func (s *Service) halt(workerID string, rows []session) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	errCut := s.cut(ctx, workerID, rows)
	if errCut != nil {
		s.Log.Warn("a worker has not confirmed a kill", "worker", workerID, "error", errCut)
	}
	var steps errgroup.Group
	steps.SetLimit(16)
	for i := range rows {
		steps.Go(func() (err error) {
			row := &rows[i]
			if row.Doomed {
				row, err = s.end(ctx, row, row.end(), nil)
			}
			if cmp.Or(errCut, err) == nil {
				_, err = s.converge(ctx, row, nil)
			}
			return err
		})
	}
	_ = steps.Wait()
}

func (s *Service) cut(ctx context.Context, workerID string, rows []session) error {
	var assignments []wire.Assignment
	for i := range rows {
		assignments = append(assignments, rows[i].assignment())
	}
	if workerID == "" {
		return nil // they were queued
	}
	var seen []wire.Observation
	limited, cancel := context.WithTimeout(ctx, rolloutWait/2)
	defer cancel()
	err := s.tell(limited, workerID, "/cut", assignments, &seen)
	arrived, cut := store.Now(), map[string][]string{}
	for i, row := range rows {
		if i < len(seen) && row.confirmedBy(seen[i]) {
			cut[row.TenantID] = append(cut[row.TenantID], row.ID)
		}
	}
	for tenantID, sessionIDs := range cut {
		err = cmp.Or(err, s.DB.Update(store.Urgent(ctx), store.Tenant(tenantID), func(tx *store.Tx) error {
			_, err := store.Change[killHit](tx, store.Set{"cut_at": arrived}, store.Where("session_id IN ? AND cut_at IS NULL", sessionIDs), awaited)
			return err
		}))
	}
	return err
}

// confirmedBy is false for what a worker saw before it heard of the kill.
func (s *session) confirmedBy(seen wire.Observation) bool {
	return seen.Ref == s.ref() && seen.Cut && (seen.End != nil || seen.Phase == wire.PhaseGone || seen.Revision >= s.Revision)
}

// confirmHalt fills in the receipts that a locked session is on.
func (s *Service) confirmHalt(tx *store.Tx, row *session, seen wire.Observation) (err error) {
	gone := seen.Phase == wire.PhaseGone
	if !row.confirmedBy(seen) || (!row.Unconfirmed && (!gone || row.QuarantinedAt == nil)) {
		return nil
	}
	now, frozen := store.Now(), seen.Frozen && !row.Doomed && row.live()
	set := store.Set{"cut_at": store.Expr("COALESCE(cut_at, ?)", now)}
	if gone {
		set["destroyed_at"] = now
	} else if frozen {
		set["frozen_at"] = store.Expr("COALESCE(frozen_at, ?)", now)
	}
	if gone || frozen {
		row.Unconfirmed = false
		err = store.Write(tx, row, "unconfirmed")
	}
	if (gone || frozen) && row.WorkerID != "" {
		s.Evidence.Note(tx, row.draft("session.halt", sdk.OutcomeSucceeded, map[string]any{"worker_id": row.WorkerID, "frozen": !gone, "destroyed": gone}))
	}
	_, errHits := store.Change[killHit](tx, set, inSession(row.ID), store.Where("destroyed_at IS NULL"), awaited)
	return cmp.Or(err, errHits)
}

// View implements store.Listed.
func (o Order) View() (string, sdk.Kill) {
	return o.ID, sdk.Kill{
		ID: o.ID, Scope: o.Scope, Target: o.Target, Mode: o.Mode, Reason: o.Reason, By: o.Actor, CreatedAt: o.CreatedAt, Latched: o.Latched, Lift: o.Lift,
	}
}

// View implements store.Listed.
func (k kill) View() (string, sdk.Kill) {
	_, shown := k.Order.View()
	shown.ParentID, shown.TokensRevoked, shown.Drill = k.ParentID, k.Tokens, k.Drill
	return k.ID, shown
}

func tenantReceipt(tx *store.Tx, id string) (*sdk.Kill, error) {
	receipt, err := store.Show(store.Find[kill](tx, "kill", id))
	if err != nil {
		return nil, err
	}
	return receipt, addHits(tx, receipt, store.Where("kill_id = ?", id))
}

func addHits(tx *store.Tx, receipt *sdk.Kill, matching store.Clause) error {
	hits, err := store.List[killHit](tx, matching, store.OrderBy("session_id"))
	for _, hit := range hits {
		receipt.Sessions = append(receipt.Sessions, sdk.Hit{
			SessionID: hit.SessionID, TenantID: hit.TenantID, WorkerID: hit.WorkerID, CutAt: hit.CutAt, FrozenAt: hit.FrozenAt, DestroyedAt: hit.DestroyedAt,
		})
		if done := hit.DestroyedAt != nil || (hit.FrozenAt != nil && !hit.Doomed); !done && !slices.Contains(receipt.Unanswered, hit.WorkerID) {
			receipt.Unanswered = append(receipt.Unanswered, hit.WorkerID)
		}
	}
	receipt.Confirmed = receipt.Unanswered == nil
	return err
}

// mayReadKills leaves task tokens out, which see only their own task.
func mayReadKills(caller *tenants.Caller) error {
	if caller.TaskID != "" {
		return caller.Require(sdk.ActionKillsWrite)
	}
	return caller.Require(sdk.ActionSessionsRead)
}

// GetKill returns a receipt as it stands now.
func (s *Service) GetKill(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Kill, error) {
	if caller.Operator && strings.HasPrefix(id, platformPrefix) {
		return s.platformReceipt(ctx, id)
	} else if err := mayReadKills(caller); err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.Kill, error) { return tenantReceipt(tx, id) })
}

// ListKills returns a page of kills, without their sessions.
func (s *Service) ListKills(ctx context.Context, caller *tenants.Caller, filter sdk.KillFilter, paging store.Paging) (*sdk.Page[sdk.Kill], error) {
	latched := store.If(filter.Latched, isLatched)
	if filter.Platform {
		if err := caller.RequireOperator(); err != nil {
			return nil, err
		}
		return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Page[sdk.Kill], error) { return store.Page[platformKill](tx, paging, latched) })
	} else if err := mayReadKills(caller); err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*sdk.Page[sdk.Kill], error) { return store.Page[kill](tx, paging, latched) })
}
