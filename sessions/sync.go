package sessions

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// beyondLifecycle is what a sync, which reads every live session six times a lease, has no use for.
var beyondLifecycle = store.Without("limits, sandbox, labels, secrets, need, image, template, policy, tier, purpose, customer, task_id, identity_id, created_at, admitted_at, metered_until")

// Sync renews a worker's lease, takes in what it reports, and returns all that
// it should hold. What it says of other workers' sessions is ignored.
func (s *Service) Sync(ctx context.Context, workerID string, request wire.SyncRequest) (wire.SyncReply, error) {
	reply := wire.SyncReply{Lease: s.Scheduler.Lease}
	if err := s.Scheduler.Renew(ctx, workerID, request.Capacity); err != nil {
		return reply, err
	}
	if request.Halt != nil {
		if err := s.adoptHalt(ctx, workerID, request); err != nil {
			return reply, err
		}
		reply.HaltLatched = true
	}
	held, err := s.listRows(ctx, store.Platform, scheduler.HeldBy(workerID), beyondLifecycle)
	if err != nil {
		return reply, err
	}
	observed := map[wire.Ref]wire.Observation{}
	for _, seen := range request.Observed {
		observed[seen.Ref] = seen
	}
	for i := range held {
		row := &held[i]
		seen, reported := observed[row.ref()]
		if reported {
			// A start that cannot be recorded fails by itself. It must not cost the worker its lease.
			if current, err := s.observe(ctx, row, seen); err == nil {
				row = current
			} else if !sdk.HasCode(err, sdk.CodeNotRecorded) {
				return reply, err
			}
		}
		// Only a create starts a sandbox. Specs can be large, and in here one
		// tenant's could crowd out the renewal that all depend on.
		if seen.Phase != wire.PhaseGone && (reported || row.State != sdk.StateStarting) {
			reply.Assignments = append(reply.Assignments, row.assignment())
		}
	}
	return reply, nil
}
