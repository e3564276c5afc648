package sessions

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Fork starts copies of a session from one snapshot, all or none. Each is admitted as a create would be.
func (s *Service) Fork(ctx context.Context, caller *tenants.Caller, id string, request sdk.ForkRequest, idempotencyKey string) (*sdk.Forks, error) {
	row, err := s.find(ctx, caller, sdk.ActionSnapshotsWrite, id)
	if err != nil {
		return nil, err
	} else if row.Volumes != nil {
		return nil, problem.New(sdk.CodeConflict, "a session with volumes cannot be forked, since that would copy them; start from a snapshot with disk_only")
	} else if row.State != sdk.StatePaused && row.requireRunning() != nil {
		return nil, row.requireRunning()
	}
	e, err := s.forkEntry(ctx, caller, row, request)
	if err != nil {
		return nil, err
	}
	from := &snapshot{ID: ids.New("snp")}
	attempt, fresh := caller.Attempt(idempotencyKey), false
	var launches []launch
	err = s.takeSnapshot(ctx, caller, row, from, wire.Capture{Parts: stateParts(false), KeepAs: from.ID}, func(tx *store.Tx, row *session) error {
		first, errFirst := row.forkOf(caller, e, from)
		if errFirst != nil {
			return errFirst
		}
		var rows []session
		earlierID, err := attempt.Claim(tx, first.ID, id, request)
		if fresh = earlierID == ""; fresh && err == nil {
			rows, err = s.enterForks(tx, caller, first, e)
		} else if err == nil {
			rows, err = store.List[session](tx, store.OrderBy("id"), store.Where(
				"id >= ? AND identity_id = ? AND created_at = (SELECT created_at FROM sessions WHERE tenant_id = ? AND id = ?)", earlierID, caller.ID, row.TenantID, earlierID))
		}
		launches = make([]launch, len(rows))
		for i := 0; i < len(rows) && err == nil; i++ {
			launches[i], err = s.prepareLaunch(tx, caller, &rows[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.startForks(ctx, launches, attempt, fresh)
}

// forkEntry is the create that each copy amounts to. A copy joins its original's task, unless that was made for one session.
func (s *Service) forkEntry(ctx context.Context, caller *tenants.Caller, row *session, fork sdk.ForkRequest) (*entry, error) {
	own, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*task, error) { return store.Get[task](tx, store.ByID(row.TaskID)) })
	if err := cmp.Or(err, caller.Require(sdk.ActionFilesRead)); err != nil {
		return nil, err
	}
	request := sdk.SessionRequest{
		TaskID: own.ID, Purpose: row.Purpose, Customer: row.Customer, Policy: row.Policy, OutputMiB: row.Limits.OutputMiB,
		TimeoutSeconds: fork.TimeoutSeconds, IdleTimeoutSeconds: row.IdleTimeoutSeconds, OnIdle: row.OnIdle,
		Pool: row.Need.Pool, PoolLabels: row.Need.Labels, Labels: row.Labels, Snapshot: "of " + row.ID,
	}
	if own.follows(row) {
		request.TaskID = ""
	}
	if fork.Labels != nil {
		request.Labels = fork.Labels
	}
	e, err := newEntry(caller, request)
	e.copies = max(fork.Count, 1)
	return e, err
}

func (s *session) forkOf(caller *tenants.Caller, e *entry, from *snapshot) (*session, error) {
	if from.Facts.Quarantined {
		return nil, problem.New(sdk.CodeSessionQuarantined, "the session has been quarantined meanwhile")
	} else if err := e.startFrom(caller, from, s); err != nil {
		return nil, err
	}
	return e.newSession()
}

// enterForks gives them all one time of creation, by which a retry finds the others.
func (s *Service) enterForks(tx *store.Tx, caller *tenants.Caller, first *session, e *entry) (rows []session, err error) {
	if err := e.snapshot.keep(tx, e.origin); err != nil {
		return nil, err
	}
	var forkIDs []string
	for row, count := first, e.copies; len(rows) < count; e.copies = 0 {
		if len(rows) > 0 {
			if row, err = e.newSession(); err != nil {
				return nil, err
			}
			row.CreatedAt = first.CreatedAt
		}
		if err := s.enter(tx, caller, row, e); err != nil {
			return nil, err
		}
		rows, forkIDs = append(rows, *row), append(forkIDs, row.ID)
	}
	return rows, cmp.Or(letGo(tx, e.snapshot.ID),
		s.Evidence.Append(tx, e.origin.deed(caller, "session.fork", map[string]any{"snapshot_id": e.snapshot.ID, "session_ids": forkIDs})))
}

func (s *Service) startForks(ctx context.Context, launches []launch, attempt store.Attempt, fresh bool) (*sdk.Forks, error) {
	started := make([]sdk.Session, len(launches))
	starts, starting := errgroup.WithContext(ctx)
	for i, l := range launches {
		starts.Go(func() error {
			shown, err := s.finishLaunch(starting, l, nil)
			if err == nil {
				started[i] = *shown
			}
			return err
		})
	}
	err := starts.Wait()
	if err == nil {
		return &sdk.Forks{Session: started[0], Others: started[1:]}, nil
	}
	var ends sync.WaitGroup
	for i := 0; i < len(launches) && fresh; i++ {
		ends.Go(func() { s.abandon(starting, launches[i].row, attempt) })
	}
	ends.Wait()
	return nil, err
}
