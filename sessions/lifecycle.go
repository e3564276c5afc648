package sessions

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// teardownWait is how long a caller waits for a sandbox to be gone. After that
// the teardown goes on without it.
const teardownWait = 20 * time.Second

func (s *Service) reload(ctx context.Context, row *session) (*session, error) {
	return store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*session, error) {
		return store.Get[session](tx, store.ByID(row.ID))
	})
}

// change runs a transition on the session as it is now, locked, and returns the
// result.
func (s *Service) change(ctx context.Context, row *session, transition func(*store.Tx, *session) error) (current *session, err error) {
	err = s.DB.Update(ctx, row.scope(), func(tx *store.Tx) (err error) {
		if current, err = s.lock(tx, row.ID); err != nil {
			return err
		}
		return transition(tx, current)
	})
	return current, err
}

// lock comes before every change of state. A deadline that has passed takes effect first, so nothing can overtake it.
func (s *Service) lock(tx *store.Tx, id string) (*session, error) {
	row, err := store.Get[session](tx, store.ByID(id), store.ForUpdate)
	if err != nil {
		return nil, err
	} else if end, overdue := row.overdue(); overdue {
		err = s.markEnded(tx, row, end, nil)
	}
	return row, err
}

// end takes who asked for it, if anyone did. It spares a session that is quarantined.
func (s *Service) end(ctx context.Context, row *session, end wire.End, by *sdk.Actor) (*session, error) {
	return s.change(ctx, row, func(tx *store.Tx, current *session) error {
		if current.quarantined() {
			return nil
		}
		return s.markEnded(tx, current, end, by)
	})
}

// markEnded does nothing to a session that has ended, so the first reason stands. One that is stored outlives a sandbox.
func (s *Service) markEnded(tx *store.Tx, row *session, end wire.End, by *sdk.Actor) error {
	if !row.live() {
		return nil
	}
	if row.Doomed {
		end = row.end()
	} else if row.PauseID != "" && slices.Contains(sandboxEnds, end.Reason) {
		return s.stayPaused(tx, row, end)
	}
	if row.State == sdk.StateStarting && (end.Reason == wire.EndStartFailed || end.Reason == wire.EndInvalidSetup) {
		row.Failure = &end
	}
	row.State, row.PausedAt = sdk.StateEnded, nil
	if row.StartedAt == nil && end.Reason != wire.EndDeleted && !row.Doomed {
		row.State = sdk.StateFailed
	}
	row.EndedAt, row.EndReason, row.EndDetail = new(store.Now()), end.Reason, end.Detail
	if err := store.Write(tx, row, "state", "ended_at", "end_reason", "end_detail", "failure", "paused_at"); err != nil {
		return err
	}
	ended := row.draft(sdk.RecordSessionEnd, sdk.OutcomeSucceeded, end)
	ended.Actor = by
	s.Evidence.Note(tx, ended)
	tx.OnCommit(func() { countEnding(end.Reason) })
	if row.WorkerID == "" { // no worker's word will come
		if err := s.confirmHalt(tx, row, wire.Observation{Ref: row.ref(), Phase: wire.PhaseGone, Cut: true}); err != nil {
			return err
		}
		// If this fails, sealAbandoned makes it good.
		_ = tx.Try(func(tx *store.Tx) error { return s.seal(tx, row, true) })
	}
	return cmp.Or(row.leaveQueue(tx), s.leaveTask(tx, row), s.detach(tx, row), s.dropPause(tx, row), loseProcesses(tx, row.ID, end.Err()), s.meter(tx, row, *row.EndedAt))
}

func (s *session) markRunning(tx *store.Tx) error {
	own, err := lockTask(tx, s.TaskID)
	if err != nil {
		return err
	}
	now := store.Now()
	if s.StartedAt != nil {
		s.ResumedAt = &now
	}
	s.State, s.StartedAt, s.MeteredUntil = sdk.StateRunning, cmp.Or(s.StartedAt, &now), &now
	deadline := now.Add(seconds(s.TimeoutSeconds))
	if !own.follows(s) {
		deadline = tenants.Earliest(deadline, own.Deadline)
	}
	tx.OnCommit(func() { startTimes.WithLabelValues().Observe(now.Sub(*s.AdmittedAt).Seconds()) })
	return cmp.Or(s.leaveQueue(tx), s.moveDeadline(tx, own, deadline))
}

func (s *session) moveDeadline(tx *store.Tx, own *task, deadline time.Time) error {
	if own.follows(s) {
		own.Deadline = deadline
		if err := store.Write(tx, own, "deadline"); err != nil {
			return err
		}
	}
	s.ExpiresAt = store.Time(deadline)
	s.Revision++
	return store.Write(tx, s, "state", "started_at", "resumed_at", "metered_until", "expires_at", "revision")
}

// converge tells the worker of a session's desired state, waits until the
// sandbox is in it or has gone, and returns the session as it then is.
// spec is needed only to start one.
func (s *Service) converge(ctx context.Context, row *session, spec *wire.Spec) (*session, error) {
	assignment := row.assignment()
	assignment.Spec = spec
	if row.WorkerID == "" {
		return row, nil
	}
	var seen wire.Observation
	err := s.tell(ctx, row.WorkerID, "/converge", assignment, &seen)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fromWire(err)
	}
	return s.observe(ctx, row, seen)
}

// tell makes a call on a worker's control lane, where all are safe to repeat. So a tunnel that moves to another server goes unnoticed.
func (s *Service) tell(ctx context.Context, workerID, path string, request, reply any) error {
	for attempt := 1; ; attempt++ {
		worker, err := s.Scheduler.Reach(ctx, workerID, tunnel.Control)
		if err == nil {
			err = worker.Call(ctx, http.MethodPost, path, request, reply)
		}
		if err == nil || attempt == 3 || ctx.Err() != nil || errors.As(err, new(*wire.Error)) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// convergeAll waits a while for workers. Their syncs make good whatever this misses.
func (s *Service) convergeAll(ctx context.Context, rows []session) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rolloutWait)
	defer cancel()
	var pushes errgroup.Group
	pushes.SetLimit(32)
	for i := range rows {
		pushes.Go(func() error {
			_, err := s.converge(ctx, &rows[i], nil)
			return err
		})
	}
	_ = pushes.Wait()
}

func (s *Service) awaitTeardown(ctx context.Context, row *session) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), teardownWait)
	defer cancel()
	if _, err := s.converge(ctx, row, nil); err != nil {
		s.Log.Debug("the worker has not confirmed a teardown yet", "session", row.ID, "error", err)
	}
}

// ending returns how a worker's observation ends the session, if it does.
func (s *session) ending(seen wire.Observation) *wire.End {
	switch {
	case seen.End != nil && s.PauseID != "" && !slices.Contains(sandboxEnds, seen.End.Reason):
		return &wire.End{Reason: wire.EndStartFailed, Detail: seen.End.Err().Message}
	case seen.End != nil:
		return seen.End
	case seen.Phase == wire.PhaseGone:
		return &wire.End{Reason: wire.EndWorkerLost, Detail: "the worker no longer has the sandbox"}
	case s.idle(seen) && s.OnIdle != sdk.OnIdlePause:
		return &wire.End{Reason: wire.EndIdle}
	default:
		return nil
	}
}

func (s *session) idle(seen wire.Observation) bool {
	return s.State == sdk.StateRunning && s.PausingID == "" && s.IdleTimeoutSeconds > 0 && seen.IdleFor >= seconds(s.IdleTimeoutSeconds)
}

// changedBy spares most observations a transaction.
func (s *session) changedBy(seen wire.Observation) bool {
	return seen.Phase == wire.PhaseGone || seen.OOMKills > s.OOMKills || s.egressChangedBy(seen) || (s.live() && !s.stored() && s.ending(seen) != nil) ||
		(s.State == sdk.StateStarting && seen.Phase == wire.PhaseRunning) || (s.Unconfirmed && s.confirmedBy(seen))
}

func (s *Service) observe(ctx context.Context, row *session, seen wire.Observation) (*session, error) {
	if row.OnIdle == sdk.OnIdlePause && row.idle(seen) {
		s.pauseUnasked(ctx, row, sdk.PauseRequest{})
	}
	if !row.changedBy(seen) {
		return row, nil
	}
	return s.change(ctx, row, func(tx *store.Tx, current *session) error {
		if seen.Ref != current.ref() || current.WorkerID == "" {
			return nil
		}
		if seen.OOMKills > current.OOMKills {
			s.Evidence.Note(tx, current.draft("session.oom", sdk.OutcomeSucceeded, map[string]int64{"killed": seen.OOMKills - current.OOMKills}))
			current.OOMKills = seen.OOMKills
			if err := store.Write(tx, current, "oom_kills"); err != nil {
				return err
			}
		}
		if err := cmp.Or(s.observeEgress(tx, current, seen), s.confirmHalt(tx, current, seen)); err != nil {
			return err
		}
		end := current.ending(seen)
		switch {
		case seen.Phase == wire.PhaseGone:
			return s.release(tx, current, *end)
		case end != nil:
			return s.markEnded(tx, current, *end, nil)
		case current.State == sdk.StateStarting && seen.Phase == wire.PhaseRunning:
			return cmp.Or(current.markRunning(tx), s.settleOrigin(tx, current), s.Evidence.Append(tx, current.envelope(*cmp.Or(seen.Runtime, &wire.Runtime{}))))
		default:
			return nil
		}
	})
}

// release ends the session if need be, and gives back what it held.
func (s *Service) release(tx *store.Tx, row *session, end wire.End) error {
	if err := cmp.Or(s.markEnded(tx, row, end, nil), s.Scheduler.Release(tx, row.ID)); err != nil {
		return err
	} else if row.stored() {
		return s.leaveWorker(tx, row)
	}
	return s.releaseVolumes(tx, row)
}
