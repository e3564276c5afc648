package scheduler

import (
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Reservation is what one session holds, from admission until its teardown is
// confirmed or its worker is given up.
type Reservation struct {
	store.Owned
	SessionID string `gorm:"primaryKey"`
	tenants.Holder
	WorkerID  string
	MilliCPUs int64 `gorm:"column:milli_cpus"`
	MemoryMiB int64 `gorm:"column:memory_mib"`
	DiskMiB   int64 `gorm:"column:disk_mib"`
}

// Place chooses a worker and takes the room on it. The caller inserts the
// returned reservation in the same transaction, once the session's row exists.
func Place(tx *store.Tx, sessionID string, holder tenants.Holder, limits wire.Limits) (*Reservation, error) {
	alive := store.Where("lease_expires_at > ?", store.Now())
	fits := store.Where(`largest_milli_cpus >= ? AND largest_memory_mib >= ?
		AND reserved_sessions < max_sessions AND reserved_memory_mib + ? <= max_memory_mib`,
		limits.MilliCPUs, limits.MemoryMiB, limits.MemoryMiB)
	// A worker under a kill comes last. Admission then refuses it, and names the kill.
	candidates, err := store.List[worker](tx, alive, fits, store.OrderBy(`EXISTS (SELECT 1 FROM platform_kills WHERE latched
		AND ((scope = 'worker' AND target = workers.id) OR (scope = 'pool' AND target = workers.pool)))`), store.OrderBy("reserved_memory_mib - max_memory_mib"), store.Limit(8))
	if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		// The fit is checked again by the statement that takes the room.
		taken, err := store.Change[worker](tx, reserve(1, limits.MemoryMiB), store.ByID(candidate.ID), alive, fits)
		if err != nil {
			return nil, err
		}
		if taken == 1 {
			return &Reservation{
				SessionID: sessionID, Holder: holder, WorkerID: candidate.ID,
				MilliCPUs: limits.MilliCPUs, MemoryMiB: limits.MemoryMiB, DiskMiB: limits.DiskMiB,
			}, nil
		}
	}
	return nil, explainNoRoom(tx, limits, alive)
}

func reserve(sessions, memoryMiB int64) store.Set {
	return store.Set{
		"reserved_sessions":   store.Expr("reserved_sessions + ?", sessions),
		"reserved_memory_mib": store.Expr("reserved_memory_mib + ?", memoryMiB),
	}
}

func explainNoRoom(tx *store.Tx, limits wire.Limits, alive store.Clause) error {
	type sizes struct{ Workers, Millis, Memory int64 }
	largest, err := store.Aggregate[worker, sizes](tx, `COUNT(*) AS workers,
		COALESCE(MAX(largest_milli_cpus), 0) AS millis, COALESCE(MAX(largest_memory_mib), 0) AS memory`, alive)
	switch {
	case err != nil:
		return err
	case largest.Workers == 0:
		return problem.New(sdk.CodeNoCapacity, "no worker is connected")
	case limits.MilliCPUs > largest.Millis:
		return problem.Invalid("cpus", "the largest worker has %g", float64(largest.Millis)/1000)
	case limits.MemoryMiB > largest.Memory:
		return problem.Invalid("memory_mib", "the largest worker has %d", largest.Memory)
	default:
		return problem.New(sdk.CodeNoCapacity, "every worker is full, or short of disk")
	}
}

// Release gives back what a session holds. However often it is called, that happens once.
func Release(tx *store.Tx, sessionID string) error {
	bySession := store.Where("session_id = ?", sessionID)
	held, err := store.Maybe[Reservation](tx, bySession)
	if held == nil {
		return err
	}
	if deleted, err := store.Delete[Reservation](tx, bySession); deleted == 0 {
		return err
	}
	_, err = store.Change[worker](tx, reserve(-1, -held.MemoryMiB), store.ByID(held.WorkerID))
	return err
}

// Reserved adds up the reservations that count against a quota.
func Reserved(tx *store.Tx, quota tenants.Applied) (sdk.QuotaUse, error) {
	type sums struct{ Sessions, Millis, Memory, Disk int64 }
	held, err := store.Aggregate[Reservation, sums](tx, `COUNT(*) AS sessions, COALESCE(SUM(milli_cpus), 0) AS millis,
		COALESCE(SUM(memory_mib), 0) AS memory, COALESCE(SUM(disk_mib), 0) AS disk`, quota.Covers())
	return sdk.QuotaUse{Sessions: held.Sessions, CPUs: float64(held.Millis) / 1000, MemoryMiB: held.Memory, DiskMiB: held.Disk}, err
}

// HeldBy is the condition on sessions that have a reservation on a worker.
func HeldBy(workerID string) store.Clause {
	return store.Where("id IN (SELECT session_id FROM reservations WHERE worker_id = ?)", workerID)
}
