package sessions

import (
	"context"
	"errors"

	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// RevokeWorker ends a worker's identity and its sessions. They hold their quota until its lease has run out.
func (s *Service) RevokeWorker(ctx context.Context, caller *tenants.Caller, idOrName string) error {
	workerID, err := s.Scheduler.Revoke(ctx, caller, idOrName)
	if err != nil {
		return err
	}
	return s.endRevoked(context.WithoutCancel(ctx), workerID, caller.Actor())
}

func (s *Service) endRevoked(ctx context.Context, workerID string, by *sdk.Actor) error {
	rows, err := s.listRows(ctx, store.Platform, scheduler.HeldBy(workerID), isLive)
	for i := range rows {
		_, failed := s.change(ctx, &rows[i], func(tx *store.Tx, row *session) error {
			if row.WorkerID != workerID {
				return nil // it has been paused meanwhile
			}
			return s.markEnded(tx, row, wire.End{Reason: wire.EndWorkerLost, Detail: "its worker was revoked"}, by)
		})
		err = errors.Join(err, failed)
	}
	return err
}

func (s *Service) finishRevocations(ctx context.Context) error {
	revoked, err := s.Scheduler.DropRevoked(ctx)
	for _, workerID := range revoked {
		err = errors.Join(err, s.endRevoked(ctx, workerID, nil))
	}
	return err
}

func (s *Service) endDrained(ctx context.Context) error {
	drained, err := s.Scheduler.Drained(ctx)
	for _, workerID := range drained {
		end := wire.End{Reason: wire.EndDrained, Detail: "the operator took its worker out of service"}
		err = errors.Join(err, s.endWhere(ctx, store.Platform, end, scheduler.HeldBy(workerID)))
	}
	return err
}

func (s *Service) fenceLostWorkers(ctx context.Context) error {
	lost, err := s.Scheduler.LostWorkers(ctx)
	for _, worker := range lost {
		// One that is quarantined is meant to stand still, so it can wait for its worker.
		rows, failed := s.listRows(ctx, store.Platform, scheduler.HeldBy(worker.ID),
			store.If(worker.State != sdk.WorkerRevoked, store.Where("state <> ? OR doomed OR pause_id <> ''", sdk.StateQuarantined)))
		err = errors.Join(err, failed)
		for i := range rows {
			_, failed := s.change(ctx, &rows[i], func(tx *store.Tx, current *session) error {
				// The task comes before the worker, as in an admission.
				if _, err := lockTask(tx, current.TaskID); err != nil {
					return err
				} else if still, err := s.Scheduler.StillLost(tx, worker.ID); !still || current.WorkerID != worker.ID {
					return err
				}
				return s.release(tx, current, wire.End{Reason: wire.EndWorkerLost, Detail: "the worker's lease ran out"})
			})
			err = errors.Join(err, failed)
		}
	}
	return err
}
