package sessions

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// beyondLifecycle is what a sync, which reads every live session six times a lease, has no use for.
var beyondLifecycle = store.Without("limits, sandbox, labels, secrets, need, image, template, policy, tier, purpose, customer, task_id, identity_id, created_at, admitted_at, metered_until, image_id, base, run_as, startup, volumes, failure")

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
	if reply.Departed, err = s.hearWarm(ctx, workerID, request.Warm); err != nil {
		return reply, err
	}
	observed := map[wire.Ref]wire.Observation{}
	for _, seen := range request.Observed {
		observed[seen.Ref] = seen
	}
	taken := s.observeAll(ctx, held, observed)
	for i := range held {
		row := cmp.Or(taken[held[i].ID], &held[i])
		seen, reported := observed[row.ref()]
		// Only a create starts a sandbox. Specs can be large, and in here one tenant's could crowd out
		// the renewal that all depend on. What has gone stays assigned until that has been taken in.
		if (seen.Phase != wire.PhaseGone || taken[row.ID] == nil) && (reported || row.State != sdk.StateStarting) {
			reply.Assignments = append(reply.Assignments, row.assignment())
		}
	}
	return reply, nil
}

// observeAll returns the sessions whose news it has taken in. It leaves the rest to the next sync
// after a short while, since the lease waits for the reply, and no tenant's load may cost a worker that.
func (s *Service) observeAll(ctx context.Context, held []session, observed map[wire.Ref]wire.Observation) map[string]*session {
	ctx, cancel := context.WithTimeout(ctx, min(s.Scheduler.Lease/6, 4*time.Second))
	defer cancel()
	results, taken := make(chan *session, len(held)), map[string]*session{}
	go func() {
		defer close(results)
		for _, i := range rand.Perm(len(held)) { // so that none is always last
			if seen, reported := observed[held[i].ref()]; reported && ctx.Err() == nil {
				if row, err := s.observe(ctx, &held[i], seen); err == nil {
					results <- row
				} else if ctx.Err() == nil && !sdk.HasCode(err, sdk.CodeNotRecorded) {
					s.Log.Error("cannot take in a worker's news of a session", "session", held[i].ID, "error", err)
				}
			}
		}
	}()
	for {
		select {
		case row, more := <-results:
			if !more {
				return taken
			}
			taken[row.ID] = row
		case <-ctx.Done():
			return taken
		}
	}
}
