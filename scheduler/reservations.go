package scheduler

import (
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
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

func reserve(sessions, memoryMiB int64) store.Set {
	return store.Set{
		"reserved_sessions":   store.Expr("reserved_sessions + ?", sessions),
		"reserved_memory_mib": store.Expr("reserved_memory_mib + ?", memoryMiB),
	}
}

// Release gives back what a session holds. However often it is called, that happens once.
func (s *Scheduler) Release(tx *store.Tx, sessionID string) error {
	bySession := store.Where("session_id = ?", sessionID)
	held, err := store.Maybe[Reservation](tx, bySession)
	if held == nil {
		return err
	}
	if deleted, err := store.Delete[Reservation](tx, bySession); deleted == 0 {
		return err
	}
	s.announceRoom(tx)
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
