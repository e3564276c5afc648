package sessions

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// leastTime is what a resumed session gets if it had less left.
const leastTime = 60 // seconds

// Resume starts a paused session's next sandbox. If that fails, the session stays paused.
func (s *Service) Resume(ctx context.Context, caller *tenants.Caller, id string, request sdk.ResumeRequest) (*sdk.Session, error) {
	row, err := s.find(ctx, caller, sdk.ActionSessionsPause, id)
	if err != nil {
		return nil, err
	}
	return s.resumeFor(ctx, caller, row, request, "")
}

// Rollback is a pause, and a resume from another snapshot. So if that cannot be restored, nothing is lost.
func (s *Service) Rollback(ctx context.Context, caller *tenants.Caller, id string, request sdk.RollbackRequest) (*sdk.Session, error) {
	row, errRow := s.find(ctx, caller, sdk.ActionSessionsPause, id)
	to, _, err := s.findSnapshot(ctx, caller, sdk.ActionSnapshotsWrite, request.Snapshot)
	if err := cmp.Or(errRow, err); err != nil {
		return nil, err
	} else if to.SessionID != row.ID {
		return nil, problem.Invalid("snapshot", "it is another session's; create a session from it instead")
	} else if err := to.mayStart(caller); err != nil {
		return nil, err
	}
	ran := row.State == sdk.StateRunning
	if row, err = s.pause(ctx, caller, row, sdk.PauseRequest{}); err != nil {
		return nil, err
	}
	back, err := s.resumeFor(ctx, caller, row, request.ResumeRequest, to.ID)
	if err != nil && ran && !sdk.HasCode(err, sdk.CodeApprovalRequired) {
		if row, failed := s.reload(context.WithoutCancel(ctx), row); failed == nil {
			_, _ = s.resume(context.WithoutCancel(ctx), caller, row, sdk.ResumeRequest{}, "")
		}
	}
	return back, err
}

// resumeFor gives the task's owner a new token, as the last may have run out meanwhile.
func (s *Service) resumeFor(ctx context.Context, caller *tenants.Caller, row *session, request sdk.ResumeRequest, snapshotID string) (*sdk.Session, error) {
	shown, err := store.Show(s.resume(ctx, caller, row, request, snapshotID))
	if err == nil && caller.ID == row.IdentityID {
		shown.Token, err = store.Commit(ctx, s.DB, row.scope(), func(tx *store.Tx) (string, error) {
			if err := tenants.LockActive(tx); err != nil {
				return "", err
			}
			current, err := store.Get[session](tx, store.ByID(row.ID))
			if err != nil || !current.live() || current.QuarantinedAt != nil {
				return "", err
			}
			return s.mintForSession(tx, caller, current)
		})
	}
	return shown, err
}

// wake resumes a session that a call is for, if it was paused to wake so.
func (s *Service) wake(ctx context.Context, caller *tenants.Caller, row *session) (*session, error) {
	row, err := s.awaitSettled(ctx, row)
	if err != nil || !row.Wakes || row.PauseID == "" || row.quarantined() {
		return row, err
	}
	return s.resume(ctx, caller, row, sdk.ResumeRequest{}, "")
}

// resume joins one that is under way. The start is seen through even if the caller leaves.
func (s *Service) resume(ctx context.Context, caller *tenants.Caller, row *session, request sdk.ResumeRequest, snapshotID string) (*session, error) {
	row, err := s.awaitSettled(ctx, row)
	if err != nil {
		return nil, err
	} else if row.stored() && row.WorkerID != "" {
		row = s.awaitRelease(ctx, row)
	}
	var given granted
	row, err = store.Commit(ctx, s.DB, row.scope(), func(tx *store.Tx) (*session, error) {
		errLock := tenants.LockActive(tx)
		row, err := s.lock(tx, row.ID)
		switch err = cmp.Or(errLock, err); {
		case err != nil:
			return nil, err
		case row.State == sdk.StatePaused:
			err = s.readmit(tx, caller, row, request, cmp.Or(snapshotID, row.PauseID))
		case snapshotID != "":
			return nil, cmp.Or(row.requireRunning(), error(problem.New(sdk.CodeConflict, "the session was resumed meanwhile")))
		case row.State != sdk.StateStarting || row.PauseID == "":
			return row, nil
		}
		if err == nil {
			given, err = s.provide(tx, row)
		}
		return row, err
	})
	if err != nil {
		return nil, err
	} else if row.State != sdk.StateStarting || row.PauseID == "" {
		return row, row.requireRunning()
	}
	defer s.countLaunch(row.WorkerID)()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), row.ExpiresAt)
	defer cancel()
	if row, err = s.awaitStart(ctx, row, nil, given); err != nil {
		return nil, err
	}
	return row, row.requireRunning()
}

// readmit restores no authority: the owner's rights, the policy, the gates, the latches and the quotas all apply as they stand now.
func (s *Service) readmit(tx *store.Tx, caller *tenants.Caller, row *session, request sdk.ResumeRequest, snapshotID string) error {
	errLock := lockSiblings(tx, row.TaskID, row.Volumes != nil)
	own, err := lockTask(tx, row.TaskID)
	if err := cmp.Or(errLock, err); err != nil {
		return err
	} else if row.WorkerID != "" {
		return problem.New(sdk.CodeWorkerUnavailable, "its last worker has not confirmed that its sandbox is gone")
	}
	left := row.TimeoutSeconds
	if caller.TaskID == "" { // else an agent could live on by the minute
		left = max(left, leastTime)
	}
	if row.TimeoutSeconds = cmp.Or(request.TimeoutSeconds, left); row.TimeoutSeconds > left {
		err = caller.Require(sdk.ActionSessionsExtend)
	}
	if !own.follows(row) || caller.TaskID != "" {
		row.TimeoutSeconds = max(min(row.TimeoutSeconds, sdk.Seconds(time.Until(own.Deadline))), 1)
	}
	if err := cmp.Or(err, requireUnlatched(tx, row), row.requireStillGranted(tx, own)); err != nil {
		return err
	}
	row.RestoreID = snapshotID
	reservation, err := s.admit(tx, own, row, admission{defaulted: request.TimeoutSeconds == 0, needsMemory: request.RequireMemory})
	if err != nil {
		return err
	} else if err := s.passResume(tx, caller, row); err != nil {
		return err
	}
	row.Epoch, row.Revision, row.RulesWanted, row.Shipped, row.LastReportIn, row.Failure = row.Epoch+1, 1, row.RulesWanted+1, 0, false, nil
	deed := row.deed(caller, "session.resume", map[string]any{"snapshot_id": snapshotID, "rollback": snapshotID != row.PauseID, "restored": row.Restored, "epoch": row.Epoch})
	return cmp.Or(store.Insert(tx, reservation), s.Evidence.Append(tx, deed), s.prepareProcesses(tx, row), store.Write(tx, row, "state", "admitted_at", "expires_at",
		"timeout_seconds", "worker_id", "pool", "restore_id", "restored", "volumes", "epoch", "revision", "rules_wanted", "shipped", "last_report_in", "failure"))
}

func (s *Service) passResume(tx *store.Tx, caller *tenants.Caller, row *session) error {
	layers, errLayers := row.stepLayersNow(tx)
	step, err := row.startStep(layers, "resume the %s session "+row.ID)
	for _, step := range append([]tenants.Step{step}, row.startupSteps(layers)...) {
		if step.Hidden, err = row.RestoreID, cmp.Or(errLayers, err); err == nil {
			err = s.passApart(tx, caller, row, step)
		}
	}
	return err
}

// stayPaused is what the end of a sandbox does to a session that a pause holds.
func (s *Service) stayPaused(tx *store.Tx, row *session, end wire.End) error {
	if row.State != sdk.StateStarting {
		return nil
	}
	row.State, row.ExpiresAt, row.RestoreID, row.Failure, row.Revision = sdk.StatePaused, *row.KeepUntil, "", &end, row.Revision+1
	s.Evidence.Note(tx, row.draft("session.resume", sdk.OutcomeFailed, end))
	return store.Write(tx, row, "state", "expires_at", "restore_id", "failure", "revision")
}
