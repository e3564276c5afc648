package sessions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// claimTime is how long a server has to start what it has admitted, before any may.
	claimTime = 10 * time.Second
	// launchesPerWorker keeps a backlog in the queue, where it is fair, and out of a worker's start timeout.
	launchesPerWorker = 8
	// admissionsPerRound is how long a tenant that has just arrived can be overlooked.
	admissionsPerRound = 64
	// A round looks at a tenant's oldest lines, and at others by lot, so that its many blocked lines hold up no other tenant.
	oldestLines, linesPerRound = 8, 48
)

// launches counts the sessions that this server is starting, by worker.
type launches struct {
	mu       sync.Mutex
	byWorker map[string]int
}

// add reports whether the worker was as busy as it may be.
func (l *launches) add(workerID string, change int) (wasBusy bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byWorker == nil {
		l.byWorker = map[string]int{}
	}
	wasBusy = l.byWorker[workerID] >= launchesPerWorker
	if l.byWorker[workerID] += change; l.byWorker[workerID] == 0 {
		delete(l.byWorker, workerID)
	}
	return wasBusy
}

func (l *launches) busy() (workerIDs []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for workerID, count := range l.byWorker {
		if count >= launchesPerWorker {
			workerIDs = append(workerIDs, workerID)
		}
	}
	return workerIDs
}

func (s *Service) countLaunch(workerID string) (done func()) {
	s.launches.add(workerID, 1)
	return func() {
		if s.launches.add(workerID, -1) {
			s.Tenants.Bus.Wake(scheduler.RoomTopic, "")
		}
	}
}

// runQueue dispatches whenever there may be room. Every server does, and the tenant's lock keeps them apart.
func (s *Service) runQueue(ctx context.Context) {
	periodic.Run(ctx, s.Log, "dispatch queued sessions", 20*time.Millisecond, func(ctx context.Context) error {
		room, began := s.Tenants.Bus.Next(scheduler.RoomTopic, ""), time.Now()
		admitted, err := s.dispatch(ctx)
		if admitted == 0 {
			time.Sleep(min(time.Since(began), time.Second)) // so that many blocked lines take half a core at most
			select {
			case <-room:
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
		return err
	})
}

// head is the first session of a line.
type head struct{ TenantID, Line, SessionID string }

// dispatch gives each place to the waiting tenant that holds the fewest sessions, and there to
// the session that has waited longest and fits. That needs no memory, so all servers agree.
func (s *Service) dispatch(ctx context.Context) (admitted int, err error) {
	held := map[string]int64{}
	heads, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]head, error) {
		heads, err := store.Aggregate[queueEntry, []head](tx, "tenant_id, line, MIN(session_id) AS session_id", isWaiting, store.GroupBy("tenant_id, line"))
		for _, h := range heads {
			if _, counted := held[h.TenantID]; !counted && err == nil {
				held[h.TenantID], err = store.Count[scheduler.Reservation](tx.Within(h.TenantID))
			}
		}
		return heads, err
	})
	for heads = sample(heads); len(heads) > 0 && admitted < admissionsPerRound && ctx.Err() == nil; {
		first := slices.MinFunc(heads, func(a, b head) int {
			return cmp.Or(cmp.Compare(held[a.TenantID], held[b.TenantID]), cmp.Compare(a.SessionID, b.SessionID))
		})
		next, failed := s.advance(ctx, first)
		heads = slices.DeleteFunc(heads, func(h head) bool { return h == first || blocksToo(failed, first, h) })
		if failed == nil {
			admitted, held[first.TenantID] = admitted+1, held[first.TenantID]+1
			if first.SessionID = next; next != "" {
				heads = append(heads, first)
			}
		} else if !canWait(failed) {
			err = errors.Join(err, failed)
		}
	}
	return admitted, err
}

func sample(heads []head) (chosen []head) {
	slices.SortFunc(heads, func(a, b head) int { return cmp.Compare(a.SessionID, b.SessionID) })
	byTenant := map[string][]head{}
	for _, h := range heads {
		byTenant[h.TenantID] = append(byTenant[h.TenantID], h)
	}
	for _, own := range byTenant {
		rest := own[min(len(own), oldestLines):]
		rand.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		chosen = append(chosen, own[:min(len(own), linesPerRound)]...)
	}
	return chosen
}

// blocksToo reports whether what stopped one line would stop another.
func blocksToo(failed error, stopped, other head) bool {
	refusal, refused := errors.AsType[*sdk.Problem](failed)
	switch {
	case failed == nil || other.TenantID != stopped.TenantID:
		return false
	case !refused || (refusal.Quota != nil && refusal.Quota.Scope == sdk.ScopeTenant && refusal.Quota.Name == "max_sessions"):
		return true
	default:
		return (refusal.Quota == nil || refusal.Quota.Scope == sdk.ScopeTenant) && other.Line[:shapeLength] == stopped.Line[:shapeLength]
	}
}

// advance takes a line's first session out of the queue, one way or the other, and returns the next.
func (s *Service) advance(ctx context.Context, h head) (next string, _ error) {
	return store.Commit(ctx, s.DB, store.Tenant(h.TenantID), func(tx *store.Tx) (string, error) {
		if err := tenants.LockActive(tx); sdk.HasCode(err, sdk.CodeTenantSuspended) || errors.Is(err, store.ErrNotFound) {
			return "", problem.New(sdk.CodeNoCapacity, "the tenant's sessions are about to be ended")
		} else if err != nil {
			return "", err
		}
		row, err := s.lock(tx, h.SessionID)
		if err == nil && row.Doomed {
			err = s.markEnded(tx, row, row.end(), nil)
		} else if err == nil && row.State == sdk.StateQueued {
			if err = s.dequeue(tx, row); row.State == sdk.StateStarting {
				tx.OnCommit(func() { s.launchQueued(ctx, row) })
			}
		}
		if err != nil {
			return "", err
		}
		return store.Aggregate[queueEntry, string](tx, "COALESCE(MIN(session_id), '')", store.Where("line = ?", h.Line), isWaiting)
	})
}

// launchQueued starts an admitted session in the background. If that fails, its claim runs out and it is launched again.
func (s *Service) launchQueued(ctx context.Context, row *session) {
	done := s.countLaunch(row.WorkerID)
	go func() {
		defer done()
		var env map[string]string
		given, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (granted, error) {
			entry, errEntry := store.Get[queueEntry](tx, inSession(row.ID))
			key, err := s.Tenants.Key(tx)
			if err := cmp.Or(errEntry, err); err != nil {
				return granted{}, err
			}
			opened, errOpen := key.Open(row.ID, entry.SealedEnv)
			given, err := s.provide(tx, row)
			return given, cmp.Or(errOpen, err, json.Unmarshal(opened, &env))
		})
		if refusal, ok := errors.AsType[*sdk.Problem](err); ok && !refusal.Retryable {
			_, _ = s.end(ctx, row, wire.End{Reason: wire.EndNotAdmitted, Detail: refusal.Detail}, nil)
		} else if err == nil {
			_, _ = s.awaitStart(ctx, row, env, given)
		}
	}()
}

// relaunch takes over the starts that a server has left unfinished. A worker makes a sandbox once, however often it is asked.
func (s *Service) relaunch(ctx context.Context) error {
	lapsed := store.Where("claimed_until < ?", store.Now())
	entries, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]queueEntry, error) {
		return store.List[queueEntry](tx, lapsed, store.Without("sealed_env"), store.Limit(admissionsPerRound))
	})
	for _, entry := range entries {
		err = errors.Join(err, s.DB.Update(ctx, store.Tenant(entry.TenantID), func(tx *store.Tx) error {
			row, err := s.lock(tx, entry.SessionID)
			if err != nil {
				return err
			}
			claimed, err := store.Change[queueEntry](tx, store.Set{"claimed_until": store.Now().Add(claimTime)}, inSession(row.ID), lapsed)
			if claimed == 1 && row.State == sdk.StateStarting {
				tx.OnCommit(func() { s.launchQueued(ctx, row) })
			}
			return err
		}))
	}
	return err
}
