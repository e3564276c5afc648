package scheduler

import (
	"cmp"
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	revokedTopic = "revoked"
	defaultGrace = 900 // seconds
)

type worker struct {
	ID, Name, Pool, State string
	DrainAt               *time.Time
	// Image is the digest of its base template, and Build a digest of that and Setup.
	Image, Build     string
	Setup            wire.Setup `gorm:"serializer:json"`
	TokenHash        string
	MaxSessions      int64
	MaxMemoryMiB     int64 `gorm:"column:max_memory_mib"`
	LargestMilliCPUs int64 `gorm:"column:largest_milli_cpus"`
	LargestMemoryMiB int64 `gorm:"column:largest_memory_mib"`
	// The sums of the worker's reservations, which a tenant's transaction cannot see, and their kind.
	ReservedSessions  int64
	ReservedMemoryMiB int64 `gorm:"column:reserved_memory_mib"`
	RedTeam           bool
	LeaseExpiresAt    time.Time
	// Each names the server that holds one of its tunnels. See via.
	ControlVia, DataVia string
}

// inService leaves out a revoked worker that holds nothing. Its row stays, so that it is told why if it returns.
var inService = store.Where("state <> 'revoked' OR reserved_sessions > 0")

// View implements store.Listed.
func (w worker) View() (string, sdk.Worker) {
	return w.ID, sdk.Worker{
		ID: w.ID, Name: w.Name, Pool: w.Pool, State: w.State, DrainAt: w.DrainAt, Version: w.Setup.Bulkhead, Image: w.Image,
		Connected: w.ControlVia != "" && w.DataVia != "" && w.LeaseExpiresAt.After(time.Now()), Server: addressIn(w.ControlVia),
		Sessions: w.ReservedSessions, MaxSessions: w.MaxSessions, MemoryMiB: w.ReservedMemoryMiB, MaxMemoryMiB: w.MaxMemoryMiB, LeaseExpiresAt: w.LeaseExpiresAt,
	}
}

func findWorker(tx *store.Tx, idOrName string, clauses ...store.Clause) (*worker, error) {
	if plainName.MatchString(idOrName) {
		if found, err := store.Maybe[worker](tx, append(clauses, named(idOrName))...); found != nil || err != nil {
			return found, err
		}
	}
	return store.Find[worker](tx, "worker", idOrName, append(clauses, inService)...)
}

// ListWorkers returns a page of the workers, to an operator.
func (s *Scheduler) ListWorkers(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Worker], error) {
	return oversee(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.Worker], error) { return store.Page[worker](tx, paging, inService) })
}

// GetWorker returns one worker, to an operator.
func (s *Scheduler) GetWorker(ctx context.Context, caller *tenants.Caller, idOrName string) (*sdk.Worker, error) {
	return store.Show(oversee(ctx, s, caller, func(tx *store.Tx) (*worker, error) { return findWorker(tx, idOrName) }))
}

// ChangeWorker commits after every placement on the worker that has begun.
func (s *Scheduler) ChangeWorker(ctx context.Context, caller *tenants.Caller, idOrName string, change sdk.WorkerChange) (*sdk.Worker, error) {
	var row *worker
	err := s.operate(ctx, caller, "worker "+change.State, idOrName, func(tx *store.Tx) (err error) {
		switch row, err = findWorker(tx, idOrName, store.ForUpdate); {
		case err != nil:
			return err
		case row.State == sdk.WorkerRevoked:
			return problem.New(sdk.CodeConflict, "the worker has been revoked; it can only join anew")
		case change.GraceSeconds != nil && change.State != sdk.WorkerDraining:
			return problem.Invalid("grace_seconds", "is only for draining")
		}
		if row.State, row.DrainAt = change.State, nil; row.State == sdk.WorkerDraining {
			row.DrainAt = new(store.Now().Add(time.Duration(*cmp.Or(change.GraceSeconds, new(int64(defaultGrace)))) * time.Second))
		}
		return store.Write(tx, row, "state", "drain_at")
	})
	return store.Show(row, err)
}

// Revoke ends a worker's identity and frees its name. The caller then ends its sessions.
func (s *Scheduler) Revoke(ctx context.Context, caller *tenants.Caller, idOrName string) (workerID string, _ error) {
	err := s.operate(store.Urgent(ctx), caller, "worker revoked", idOrName, func(tx *store.Tx) error {
		row, err := findWorker(tx, idOrName, store.ForUpdate)
		if err != nil {
			return err
		} else if workerID = row.ID; row.State != sdk.WorkerRevoked {
			row.State, row.Name, row.DrainAt = sdk.WorkerRevoked, row.Name+" "+row.ID, nil
		}
		tx.OnCommit(func() { s.tenants.Bus.Wake(revokedTopic, row.ID) })
		return store.Write(tx, row, "state", "name", "drain_at")
	})
	return workerID, err
}

// DropRevoked closes this server's tunnels to revoked workers, in case it missed the wake-up, and returns those that hold sessions or tunnels.
func (s *Scheduler) DropRevoked(ctx context.Context) ([]string, error) {
	revoked, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]string, error) {
		return store.Aggregate[worker, []string](tx, "id", store.Where("state = 'revoked' AND (reserved_sessions > 0 OR control_via <> '' OR data_via <> '')"))
	})
	for _, workerID := range revoked {
		s.links.drop(workerID)
	}
	return revoked, err
}

// Drained lists the workers whose sessions have had their grace.
func (s *Scheduler) Drained(ctx context.Context) ([]string, error) {
	return store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]string, error) {
		return store.Aggregate[worker, []string](tx, "id", store.Where("drain_at <= ? AND reserved_sessions > 0", store.Now()))
	})
}

// WorkersOf returns the IDs of a pool's workers.
func WorkersOf(tx *store.Tx, pool string) ([]string, error) {
	return store.Aggregate[worker, []string](tx, "id", store.Where("pool = ?", pool))
}

var (
	workersGauge  = telemetry.NewGauge("workers", "Workers. One whose lease has run out is silent.", "pool", "state")
	reservedGauge = telemetry.NewGauge("pool_reserved", "What sessions hold.", "pool", "resource")
	capacityGauge = telemetry.NewGauge("pool_capacity", "What active workers offer.", "pool", "resource")
	tunnelsGauge  = telemetry.NewGauge("tunnels", "Workers' tunnels that this server holds.")
)

// Measure reads the pools' metrics.
func (s *Scheduler) Measure(ctx context.Context, report telemetry.Report) error {
	report(tunnelsGauge, float64(len(s.links.all())))
	rows, err := store.View(ctx, s.db, store.Platform, func(tx *store.Tx) ([]worker, error) { return store.List[worker](tx, inService, store.Without("setup")) })
	counts, reserved, capacity := map[[2]string]int64{}, map[[2]string]int64{}, map[[2]string]int64{}
	for _, w := range rows {
		if w.State != sdk.WorkerRevoked && w.LeaseExpiresAt.Before(time.Now()) {
			w.State = "silent"
		}
		if counts[[2]string{w.Pool, w.State}]++; w.State != sdk.WorkerActive {
			w.MaxSessions, w.MaxMemoryMiB = 0, 0
		}
		sessions, memory := [2]string{w.Pool, "sessions"}, [2]string{w.Pool, "memory_mib"}
		reserved[sessions], reserved[memory] = reserved[sessions]+w.ReservedSessions, reserved[memory]+w.ReservedMemoryMiB
		capacity[sessions], capacity[memory] = capacity[sessions]+w.MaxSessions, capacity[memory]+w.MaxMemoryMiB
	}
	for gauge, values := range map[telemetry.Gauge]map[[2]string]int64{workersGauge: counts, reservedGauge: reserved, capacityGauge: capacity} {
		for labels, value := range values {
			report(gauge, float64(value), labels[:]...)
		}
	}
	return err
}
