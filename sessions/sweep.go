package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Run enforces deadlines, serves the queue, gives up lost workers, counts usage and drops old
// results, until ctx ends. Each step is safe to run on several servers at once.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() { periodic.Run(ctx, s.Log, "end overdue sessions", 500*time.Millisecond, s.endOverdue) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "end overdue tasks", 500*time.Millisecond, s.endOverdueTasks) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "finish what was ended", 2*time.Second, s.finishEnded) })
	jobs.Go(func() {
		periodic.Run(ctx, s.Log, "count usage", min(s.Tenants.UsagePeriod, 5*time.Second), s.countUsage)
		if err := s.flushTraffic(context.WithoutCancel(ctx)); err != nil {
			s.Log.Error("the last bytes out were not counted", "error", err)
		}
	})
	jobs.Go(func() { periodic.Run(ctx, s.Log, "judge findings", 200*time.Millisecond, s.judgeFindings) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "spread kills", time.Second, s.finishSpreading) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "give up lost workers", time.Second, s.fenceLostWorkers) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "drain workers", time.Second, s.endDrained) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "finish starts", 2*time.Second, s.relaunch) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "finish revocations", time.Second, s.finishRevocations) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "purge deleted tenants", 2*time.Second, s.Tenants.Purge) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "give up stalled pauses", time.Second, s.abortStalledPauses) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "remove old snapshots", 5*time.Second, s.removeOldSnapshots) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "remove old links", time.Minute, s.removeOldLinks) })
	jobs.Go(func() { periodic.Run(ctx, s.Log, "empty the database's cache", time.Minute, s.DB.EmptyCache) })
	jobs.Go(func() { s.runQueue(ctx) })
	jobs.Go(func() {
		periodic.Run(ctx, s.Log, "drop old results", min(s.ResultRetention, time.Minute), s.dropOldResults)
	})
}

func (s *Service) endOverdue(ctx context.Context) error {
	rows, err := s.listRows(ctx, store.Platform, isLive, store.Where("quarantined_at IS NULL AND expires_at <= ?", store.Now()), store.Limit(1000))
	for i := range rows {
		// change itself applies a deadline that has passed, if it still has.
		row, failed := s.change(ctx, &rows[i], func(*store.Tx, *session) error { return nil })
		if err = errors.Join(err, failed); failed == nil && !row.live() {
			go s.awaitTeardown(ctx, row)
		} else if failed == nil && row.pausesNow() {
			s.pauseUnasked(ctx, row, *row.AtTimeout)
		}
	}
	return err
}

// endOverdueTasks leaves out those that follow a session, which end with it. A quarantine suspends the deadline.
func (s *Service) endOverdueTasks(ctx context.Context) error {
	return s.endTasks(ctx, store.Platform, wire.EndTimeout, store.Where(`deadline <= ? AND session_id = '' AND NOT EXISTS (SELECT 1 FROM sessions
		WHERE sessions.tenant_id = tasks.tenant_id AND task_id = tasks.id AND state = 'quarantined')`, store.Now()))
}

// finishEnded completes an end that a crash interrupted.
func (s *Service) finishEnded(ctx context.Context) error {
	return errors.Join(s.endInactive(ctx, store.Platform), s.endWhere(ctx, store.Platform, wire.End{Reason: wire.EndKilled}, store.Where("doomed")),
		s.finishTasks(ctx), s.sealAbandoned(ctx))
}

// finishTasks ends the sessions of tasks that have ended. One in quarantine keeps its task on the list.
func (s *Service) finishTasks(ctx context.Context) error {
	ending, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]task, error) { return store.List[task](tx, store.Where("ending")) })
	for _, own := range ending {
		scope := store.Tenant(own.TenantID)
		err = errors.Join(err, s.endWhere(ctx, scope, wire.End{Reason: wire.EndTaskEnded}, inTask(own.ID)), s.DB.Update(ctx, scope, func(tx *store.Tx) error {
			_, err := store.Change[task](tx, store.Set{"ending": false}, store.ByID(own.ID),
				store.Where("NOT EXISTS (SELECT 1 FROM sessions WHERE tenant_id = ? AND task_id = ? AND ended_at IS NULL)", own.TenantID, own.ID))
			return err
		}))
	}
	return err
}

func (s *Service) dropOldResults(ctx context.Context) error {
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		_, err := store.Delete[process](tx, store.Where("finished_at < ?", store.Now().Add(-s.ResultRetention)))
		return errors.Join(err, store.ForgetOldAttempts(tx))
	})
}
