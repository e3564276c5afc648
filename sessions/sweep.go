package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Run enforces deadlines, gives up lost workers, counts usage and drops old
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
		}
	}
	return err
}

// endOverdueTasks leaves out those that follow a session, which end with it. A quarantine suspends the deadline.
func (s *Service) endOverdueTasks(ctx context.Context) error {
	return s.endTasks(ctx, store.Platform, wire.EndTimeout, store.Where(`deadline <= ? AND session_id = '' AND NOT EXISTS (SELECT 1 FROM sessions
		WHERE sessions.tenant_id = tasks.tenant_id AND task_id = tasks.id AND state = 'quarantined')`, store.Now()))
}

// finishEnded completes an end that a crash interrupted, and purges deleted tenants.
func (s *Service) finishEnded(ctx context.Context) error {
	taskEnded := store.Where(`EXISTS (SELECT 1 FROM tasks WHERE tasks.tenant_id = sessions.tenant_id
		AND tasks.id = sessions.task_id AND tasks.ended_at IS NOT NULL)`)
	return errors.Join(s.endInactive(ctx, store.Platform), s.endWhere(ctx, store.Platform, wire.End{Reason: wire.EndKilled}, store.Where("doomed")),
		s.endWhere(ctx, store.Platform, wire.End{Reason: wire.EndTaskEnded}, taskEnded), s.sealAbandoned(ctx), s.Tenants.Purge(ctx))
}

func (s *Service) fenceLostWorkers(ctx context.Context) error {
	lost, err := s.Scheduler.LostWorkers(ctx)
	for _, workerID := range lost {
		// One that is quarantined is meant to stand still, so it can wait for its worker.
		rows, failed := s.listRows(ctx, store.Platform, scheduler.HeldBy(workerID), store.Where("state <> ? OR doomed", sdk.StateQuarantined))
		err = errors.Join(err, failed)
		for i := range rows {
			_, failed := s.change(ctx, &rows[i], func(tx *store.Tx, current *session) error {
				if still, err := s.Scheduler.StillLost(tx, workerID); !still {
					return err
				}
				return s.release(tx, current, wire.End{Reason: wire.EndWorkerLost, Detail: "the worker's lease ran out"})
			})
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (s *Service) dropOldResults(ctx context.Context) error {
	return s.DB.Update(ctx, store.Platform, func(tx *store.Tx) error {
		_, err := store.Delete[process](tx, store.Where("finished_at < ?", store.Now().Add(-s.ResultRetention)))
		return errors.Join(err, store.ForgetOldAttempts(tx))
	})
}
