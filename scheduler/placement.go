package scheduler

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Need says which workers may hold a session.
type Need struct {
	Tier   string            `json:"tier"`
	Pool   string            `json:"pool,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// WorkerID is an assurance run's choice, whose sessions all go to one worker.
	WorkerID string `json:"worker_id,omitempty"`
}

// Wanted is one placement.
type Wanted struct {
	Need
	wire.Limits
	// Patient can wait, so it takes only a worker that is connected, and none of Busy.
	Patient bool
	Busy    []string
	// Warm are workers with a sandbox ready for it, and Near those that have its image or its
	// snapshot. They come first, in that order, while they are under half full.
	Warm, Near []string
	// Accept has the last word on a worker, which is locked meanwhile. If it refuses, so it would any of the same Ground.
	Accept func(Ground) error
}

// Ground is all of a worker that a sandbox's containment rests on.
type Ground struct {
	WorkerID, Pool, Image string
	wire.Setup
}

func (w *worker) ground() Ground { return Ground{w.ID, w.Pool, w.Image, w.Setup} }

// maxGrounds bounds how many kinds of worker one decision looks at.
const maxGrounds = 16

var (
	connected = store.Where("control_via <> '' AND data_via <> ''")
	unlatched = store.Where(`id NOT IN (SELECT target FROM platform_kills WHERE latched AND scope = 'worker')`)
	// roomiest is the order of an index, so the cost of a placement does not grow with the fleet.
	roomiest = store.OrderBy("reserved_memory_mib - max_memory_mib")
)

func (n Need) serving(tx *store.Tx) (store.Clause, error) {
	if n.WorkerID != "" {
		return store.ByID(n.WorkerID), nil
	}
	pools, err := poolsFor(tx, n)
	return store.Where("pool IN ?", pools), err
}

func atWork() store.Clause {
	return store.Where("state = 'active' AND lease_expires_at > ?", store.Now())
}

func (w Wanted) fits() store.Clause {
	return store.Where(`largest_milli_cpus >= ? AND largest_memory_mib >= ? AND reserved_sessions < max_sessions
		AND reserved_memory_mib + ? <= max_memory_mib AND (reserved_sessions = 0 OR red_team = ?)`,
		w.MilliCPUs, w.MemoryMiB, w.MemoryMiB, w.Tier == policy.TierRedTeam)
}

// Place takes room on the worker that has the most, and returns its ID. The caller inserts
// the reservation in the same transaction. If it fails with a refusal, it has taken nothing.
func Place(tx *store.Tx, wanted Wanted) (workerID string, _ error) {
	serving, err := wanted.serving(tx)
	if err != nil {
		return "", err
	}
	var refusal error
	var refused []string
	for len(refused) < maxGrounds {
		chosen, err := wanted.choose(tx, serving, store.If(refused != nil, store.Where("pool || ' ' || build NOT IN ?", refused)))
		if store.Deadlocked(err) { // a fork holds the workers that it has filled while it waits for another
			return "", problem.New(sdk.CodeNoCapacity, "another request is taking the last room")
		} else if err != nil {
			return "", err
		} else if chosen == nil {
			break
		}
		if err = wanted.Accept(chosen.ground()); err == nil {
			taken := reserve(1, wanted.MemoryMiB)
			taken["red_team"] = wanted.Tier == policy.TierRedTeam
			_, err = store.Change[worker](tx, taken, store.ByID(chosen.ID))
			return chosen.ID, err
		} else if !errors.As(err, new(*sdk.Problem)) {
			return "", err
		}
		refusal, refused = cmp.Or(refusal, err), append(refused, chosen.Pool+" "+chosen.Build)
	}
	return "", wanted.explain(tx, serving, refused, refusal)
}

// choose locks a worker that fits. The database checks the fit again once it has the lock.
func (w Wanted) choose(tx *store.Tx, among ...store.Clause) (*worker, error) {
	among = append(among, atWork(), w.fits(), unlatched, store.If(len(w.Busy) > 0, store.Where("id NOT IN ?", w.Busy)))
	// Placements at the same moment take different workers. They wait only when they must, and then all in one order.
	byID := store.OrderBy("id")
	tries := [][]store.Clause{{connected, roomiest, store.SkipLocked}, {connected, byID, store.ForUpdate}, {store.Where("NOT ?", w.Patient), byID, store.ForUpdate}}
	for _, preferred := range [][]string{w.Near, w.Warm} {
		if len(preferred) > 0 {
			near := store.Where("id IN ? AND 2 * reserved_sessions < max_sessions AND 2 * reserved_memory_mib < max_memory_mib", preferred)
			tries = slices.Insert(tries, 0, []store.Clause{near, connected, roomiest, store.SkipLocked})
		}
	}
	for _, how := range tries {
		var chosen *worker
		// A worker that no longer fits stays locked, unless the try is undone. Waiting with that lock could deadlock.
		if err := tx.Try(func(tx *store.Tx) (err error) {
			if chosen, err = store.Maybe[worker](tx, slices.Concat(among, how)...); chosen == nil && err == nil {
				return errNoneFits
			}
			return err
		}); !errors.Is(err, errNoneFits) {
			return chosen, err
		}
	}
	return nil, nil
}

var errNoneFits = errors.New("no worker fits")

func (w Wanted) explain(tx *store.Tx, serving store.Clause, refused []string, refusal error) error {
	type sizes struct{ Workers, Millis, Memory int64 }
	acceptable := store.If(refused != nil, store.Where("pool || ' ' || build NOT IN ?", refused))
	largest, errLargest := store.Aggregate[worker, sizes](tx, `COUNT(*) AS workers, COALESCE(MAX(largest_milli_cpus), 0) AS millis, COALESCE(MAX(largest_memory_mib), 0) AS memory`,
		serving, atWork(), unlatched, acceptable)
	away, err := store.Count[worker](tx, serving, unlatched, acceptable,
		store.Where("state <> 'revoked' AND largest_milli_cpus >= ? AND largest_memory_mib >= ?", w.MilliCPUs, w.MemoryMiB))
	switch err := cmp.Or(errLargest, err); {
	case err != nil:
		return err
	case w.MilliCPUs <= largest.Millis && w.MemoryMiB <= largest.Memory && w.Tier == policy.TierRedTeam:
		return problem.New(sdk.CodeNoCapacity, "every worker is full, short of disk, or holds sessions of another tier")
	case w.MilliCPUs <= largest.Millis && w.MemoryMiB <= largest.Memory:
		return problem.New(sdk.CodeNoCapacity, "every worker is full, short of disk, or holds red-team sessions")
	case away > 0 && w.Patient:
		return problem.New(sdk.CodeNoCapacity, "the workers that could take it are cordoned, or not connected")
	case refusal != nil:
		return refusal
	case largest.Workers > 0 && w.MilliCPUs > largest.Millis:
		return problem.Invalid("cpus", "the largest worker has %g", float64(largest.Millis)/1000)
	case largest.Workers > 0:
		return problem.Invalid("memory_mib", "the largest worker has %d", largest.Memory)
	}
	// Any that is left is under a kill, which Accept names.
	halted, err := store.Maybe[worker](tx, serving, atWork())
	if halted != nil {
		err = w.Accept(halted.ground())
	}
	return cmp.Or(err, error(problem.New(sdk.CodeNoCapacity, "no worker is connected and taking sessions")))
}

// AwaitPlacements returns once each placement that has begun has committed, and holds up later ones until tx does.
func AwaitPlacements(tx *store.Tx) error {
	_, err := store.Aggregate[worker, []string](tx, "id", store.OrderBy("id"), store.ForUpdate)
	return err
}

// GroundOf returns one worker's.
func GroundOf(tx *store.Tx, workerID string) (Ground, error) {
	found, err := store.Maybe[worker](tx, store.ByID(workerID))
	return cmp.Or(found, &worker{}).ground(), err
}

// Grounds returns the best worker of each kind that could serve a need. With none at work, it is the one heard from last.
func Grounds(tx *store.Tx, need Need) (grounds []Ground, _ error) {
	serving, err := need.serving(tx)
	if err != nil {
		return nil, err
	}
	rows, err := store.List[worker](tx, serving, atWork(), unlatched, store.Without("setup"),
		store.OrderBy("pool, control_via = '', reserved_sessions >= max_sessions"), roomiest)
	if len(rows) == 0 && err == nil {
		rows, err = store.List[worker](tx, serving, inService, store.OrderBy("lease_expires_at DESC"), store.Limit(1))
	}
	seen := map[[2]string]bool{}
	for _, row := range rows {
		if kind := [2]string{row.Pool, row.Build}; !seen[kind] && len(seen) < maxGrounds {
			ground, failed := GroundOf(tx, row.ID)
			seen[kind], grounds, err = true, append(grounds, ground), cmp.Or(err, failed)
		}
	}
	return grounds, err
}
