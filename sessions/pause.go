package sessions

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	defaultKeep = 7 * 24 * 60 * 60 // seconds
	// pauseClaim is how long a session stands still for a server that has stopped renewing its pause.
	pauseClaim = 15 * time.Second
	// timeoutGrace is how long past its timeout a session that is to be paused then waits for that to begin.
	timeoutGrace = 10 * time.Second
	// idleRetry spaces the tries at pausing an idle session that cannot be stored.
	idleRetry = time.Minute
)

// Pauses is how a session is paused. GORM embeds only what is exported.
type Pauses struct {
	OnIdle string
	Wakes  bool
	// AtTimeout is the pause that takes the place of its end.
	AtTimeout *sdk.PauseRequest `gorm:"serializer:json"`
	// PausingID is the snapshot that is being taken for a pause. The sandbox stands still until that is stored, or PausingUntil.
	PausingID    string
	PausingUntil *time.Time
	// PauseID is the snapshot that holds the session, from its pause until it runs again.
	PauseID                        string
	PausedAt, KeepUntil, ResumedAt *time.Time
	// RanMillis is how long it had run by its last pause.
	RanMillis int64
}

// sandboxEnds are those that a session outlives if a pause holds it.
var sandboxEnds = []string{
	wire.EndPaused, wire.EndStartFailed, wire.EndInvalidSetup, wire.EndWorkerLost, wire.EndShutdown, wire.EndDrained,
	wire.EndCrashed, wire.EndOutOfMemory, wire.EndDiskPressure,
}

// stored is true of a session that is paused, in quarantine or not.
func (s *session) stored() bool {
	return s.PauseID != "" && (s.State == sdk.StatePaused || s.quarantined())
}

func (s *session) ranBy(moment time.Time) time.Duration {
	return time.Duration(s.RanMillis)*time.Millisecond + moment.Sub(*cmp.Or(s.ResumedAt, s.StartedAt))
}

// Pause checkpoints a session, stores that, and only then releases its sandbox. If it fails, the session runs on.
func (s *Service) Pause(ctx context.Context, caller *tenants.Caller, id string, request sdk.PauseRequest) (*sdk.Session, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsPause, id)
	if err != nil {
		return nil, err
	}
	return store.Show(s.pause(ctx, caller, row, request))
}

// PauseAtTimeout makes a session's timeout pause it. Each wake then gives it that long again, so no task token can ask for this.
func (s *Service) PauseAtTimeout(ctx context.Context, caller *tenants.Caller, id string, request sdk.PauseRequest) error {
	row, err := s.find(ctx, caller, sdk.ActionSessionsPause, id)
	if err := cmp.Or(err, caller.Require(sdk.ActionSessionsExtend)); err != nil {
		return err
	} else if caller.TaskID != "" {
		return problem.New(sdk.CodeForbidden, "a task token cannot make a session outlast its timeout")
	}
	row, err = s.change(ctx, row, func(tx *store.Tx, row *session) error {
		row.AtTimeout, row.Revision = &request, row.Revision+1
		return cmp.Or(row.requireRunning(), store.Write(tx, row, "at_timeout", "revision"), s.Evidence.Append(tx, row.deed(caller, "session.pause_at_timeout", request)))
	})
	if err == nil {
		_, err = s.converge(ctx, row, nil)
	}
	return err
}

// grace is how long after its deadline a session ends.
func (s *session) grace() time.Duration {
	if s.AtTimeout != nil && s.State == sdk.StateRunning {
		return timeoutGrace
	}
	return 0
}

func (s *session) pausesNow() bool { return s.grace() > 0 && !time.Now().Before(s.ExpiresAt) }

// pauseUnasked takes a row that may lack columns.
func (s *Service) pauseUnasked(ctx context.Context, row *session, request sdk.PauseRequest) {
	if row.PausingUntil == nil || row.PausingUntil.Before(time.Now()) {
		go s.pause(context.WithoutCancel(ctx), nil, row, request) //nolint:errcheck // a failure is recorded
	}
}

// pause takes no caller for a session that is idle, or has timed out.
func (s *Service) pause(ctx context.Context, caller *tenants.Caller, row *session, request sdk.PauseRequest) (*session, error) {
	fresh := &snapshot{ID: ids.New("snp")}
	row, err := s.change(ctx, row, func(tx *store.Tx, row *session) error {
		if row.State != sdk.StateRunning || row.PausingID != "" {
			return nil
		}
		row.PausingID, row.PausingUntil, row.Revision = fresh.ID, new(store.Now().Add(pauseClaim)), row.Revision+1
		return store.Write(tx, row, "pausing_id", "pausing_until", "revision")
	})
	switch {
	case err != nil:
		return nil, err
	case row.PausingID == fresh.ID:
		row, err = s.storePause(context.WithoutCancel(ctx), caller, row, fresh, request)
	case row.PausingID != "" && caller != nil:
		if row, err = s.awaitSettled(ctx, row); err == nil {
			return s.pause(ctx, caller, row, request)
		}
	}
	if err != nil {
		return nil, err
	} else if row.State != sdk.StatePaused {
		return nil, row.requireRunning()
	}
	return s.awaitRelease(ctx, row), nil
}

// awaitRelease returns a paused session as it is once its sandbox has gone, or it has waited long enough.
func (s *Service) awaitRelease(ctx context.Context, row *session) *session {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), teardownWait)
	defer cancel()
	released, _ := s.converge(ctx, row, nil)
	return cmp.Or(released, row)
}

func (s *Service) storePause(ctx context.Context, caller *tenants.Caller, row *session, fresh *snapshot, request sdk.PauseRequest) (paused *session, err error) {
	renewing, stop := context.WithCancel(ctx)
	defer stop()
	go s.renewPause(renewing, row)
	var c captured
	if _, err = store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (any, error) { return nil, requireStateRoom(tx, row) }); err == nil {
		c, err = s.capture(ctx, row, wire.Capture{Parts: append(stateParts(request.DiskOnly), row.writtenVolumeIDs()...), OnlyIfIdle: caller == nil && !row.pausesNow()})
	}
	if err == nil {
		paused, err = store.Commit(ctx, s.DB, row.scope(), func(tx *store.Tx) (*session, error) {
			errLock := tenants.LockActive(tx)
			current, err := s.lock(tx, row.ID)
			if err := cmp.Or(errLock, err); err != nil {
				return nil, err
			} else if current.State != sdk.StateRunning || current.PausingID != fresh.ID {
				return nil, cmp.Or(current.requireRunning(), error(problem.New(sdk.CodeWorkerUnavailable, "the pause was given up, as a kill or a stalled server came between; ask again")))
			} else if err := fresh.describe(tx, current, c); err != nil {
				return nil, err
			} else if err := fresh.keep(tx, current); err != nil {
				return nil, err
			}
			return current, cmp.Or(s.keepVolumes(tx, current, c.parts), s.markPaused(tx, caller, current, fresh, request))
		})
	}
	if err != nil {
		s.discard(ctx, row.TenantID, c.parts)
		return nil, cmp.Or(s.abortPause(ctx, row, err, caller == nil), err)
	}
	return paused, nil
}

func (s *Service) renewPause(ctx context.Context, row *session) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauseClaim / 5):
		}
		_ = s.DB.Update(store.Prompt(ctx), row.scope(), func(tx *store.Tx) error {
			_, err := store.Change[session](tx, store.Set{"pausing_until": store.Now().Add(pauseClaim)}, store.ByID(row.ID), store.Where("pausing_id = ?", row.PausingID))
			return err
		})
	}
}

func (s *Service) markPaused(tx *store.Tx, caller *tenants.Caller, row *session, kept *snapshot, request sdk.PauseRequest) error {
	own, err := lockTask(tx, row.TaskID)
	if err != nil {
		return err
	}
	now := store.Now()
	until := now.Add(seconds(cmp.Or(request.KeepSeconds, defaultKeep)))
	if !own.follows(row) || (caller != nil && caller.TaskID != "") { // no token can move its own task's end
		until = tenants.Earliest(until, own.Deadline)
	}
	err = s.meter(tx, row, now)
	if request.DiskOnly {
		err = cmp.Or(err, loseProcesses(tx, row.ID, wire.Errorf(wire.CodePaused, "the session was paused without its memory")))
	}
	idle := caller == nil && !row.pausesNow()
	if row.RanMillis = row.ranBy(now).Milliseconds(); !row.pausesNow() {
		row.TimeoutSeconds = max(sdk.Seconds(row.ExpiresAt.Sub(now)), 1)
	}
	request.Wake = request.Wake || (row.AtTimeout != nil && row.AtTimeout.Wake)
	row.State, row.MeteredUntil, row.Wakes = sdk.StatePaused, nil, request.Wake || row.OnIdle == sdk.OnIdlePause
	row.PausingID, row.PausingUntil, row.PauseID, row.PausedAt, row.KeepUntil = "", nil, kept.ID, &now, &until
	shown := store.ItemOf(kept)
	draft := row.draft("session.pause", sdk.OutcomeSucceeded, map[string]any{
		"snapshot_id": kept.ID, "disk_only": shown.DiskOnly, "size_bytes": shown.SizeBytes, "checksums": shown.Checksums, "keep_until": until, "idle": idle,
	})
	if caller != nil {
		draft.Actor = caller.Actor()
	}
	return cmp.Or(err, row.moveDeadline(tx, own, until),
		store.Write(tx, row, "timeout_seconds", "ran_millis", "wakes", "pausing_id", "pausing_until", "pause_id", "paused_at", "keep_until"),
		s.Approvals.Void(tx, store.Where("session_id = ? AND state <> 'standing'", row.ID), "its session was paused"), s.Evidence.Append(tx, draft))
}

// abortPause lets a session run on, unless its pause has been settled some other way.
func (s *Service) abortPause(ctx context.Context, row *session, cause error, idle bool) error {
	current, err := s.change(ctx, row, func(tx *store.Tx, current *session) error {
		if current.PausingID != row.PausingID {
			return nil
		}
		current.PausingID, current.PausingUntil, current.Revision = "", nil, current.Revision+1
		if woken := idle && sdk.HasCode(cause, sdk.CodeConflict); !woken && current.live() {
			current.PausingUntil = new(store.Now().Add(idleRetry))
			s.Evidence.Note(tx, current.draft("session.pause", sdk.OutcomeFailed, map[string]string{"error": text.Clip(cause.Error(), 500)}))
		}
		return store.Write(tx, current, "pausing_id", "pausing_until", "revision")
	})
	if err == nil && current.State == sdk.StateRunning {
		s.convergeAll(ctx, []session{*current})
	}
	return err
}

func (s *Service) abortStalledPauses(ctx context.Context) error {
	rows, err := s.listRows(ctx, store.Platform, store.Where("pausing_until < ? AND pausing_id <> ''", store.Now()), store.Limit(1000))
	for i := range rows {
		err = errors.Join(err, s.abortPause(ctx, &rows[i], errors.New("the server that was storing it has stopped"), false))
	}
	return err
}

// awaitSettled returns a session once no pause of it is being stored.
func (s *Service) awaitSettled(ctx context.Context, row *session) (_ *session, err error) {
	for pause := 10 * time.Millisecond; err == nil && row.PausingID != "" && row.live(); pause = min(2*pause, 250*time.Millisecond) {
		if err = periodic.Sleep(ctx, pause); err == nil {
			row, err = s.reload(ctx, row)
		}
	}
	return row, err
}

// leaveWorker is for a paused session whose sandbox has gone.
func (s *Service) leaveWorker(tx *store.Tx, row *session) error {
	if !row.LastReportIn {
		s.Evidence.Note(tx, row.gap(0, wire.GapWorkerLost, "what the worker recorded last of a sandbox that was paused, or did not resume"))
	}
	err := s.confirmHalt(tx, row, wire.Observation{Ref: row.ref(), Phase: wire.PhaseGone, Cut: true})
	row.WorkerID, row.Pool, row.RulesApplied = "", "", row.RulesWanted
	return cmp.Or(err, store.Write(tx, row, "worker_id", "pool", "rules_applied"))
}

// dropPause is for a session that runs again, or has ended.
func (s *Service) dropPause(tx *store.Tx, row *session) error {
	if row.PauseID == "" {
		return nil
	}
	err := letGo(tx, row.PauseID)
	row.PauseID, row.PausedAt, row.KeepUntil, row.Wakes = "", nil, nil, false
	return cmp.Or(err, store.Write(tx, row, "pause_id", "paused_at", "keep_until", "wakes"))
}
