package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/loadtest/fleet"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	sessionsPerWorker = 50
	workersPerTenant  = 10
	batchSize         = 2000
)

// fleetSize is how many simulated workers the scale part ends with.
const fleetSize = 1000

// scale is one server and Postgres, with durable commits, under simulated workers.
type scale struct {
	*fleet.Fleet
	postgres          *testbed.Postgres
	tenants           []*sdk.Client
	workers, sessions int
}

func measureScale(ctx context.Context, results *report, dev *devproc.Dev) (err error) {
	s := &scale{}
	s.postgres, err = testbed.StartPostgres("shared_buffers=1GB", "max_wal_size=4GB")
	defer s.postgres.Remove()
	if err != nil {
		return err
	}
	database, err := s.postgres.NewDatabase(ctx)
	if err != nil {
		return err
	}
	s.Fleet, err = fleet.Start(dev.Dir, 1, "database: "+database)
	defer s.Close()
	if err != nil {
		return err
	}
	small, err := s.measureAt(ctx, results, "tenth", fleetSize/10)
	if err != nil {
		return err
	}
	large, err := s.measureAt(ctx, results, "full", fleetSize)
	if err != nil {
		return err
	}
	results.Ratios["placement_growth"] = large / small
	results.expect("placement_growth", large/small, 2)
	results.expectAtLeast("placements_per_second", results.Figures["full_placements_per_second"], 300)
	return cmp.Or(s.requireAllHeld(ctx, results), s.drain(ctx, results))
}

func (s *scale) create(ctx context.Context, number int) error {
	_, err := s.tenants[number%len(s.tenants)].CreateSession(ctx, sdk.SessionRequest{TimeoutSeconds: 86_400})
	return err
}

func (s *scale) addTenant(ctx context.Context, maxSessions int64) (*sdk.Client, error) {
	tenant, err := s.Operator.CreateTenant(ctx, sdk.TenantRequest{Name: rand.Text(), Quota: sdk.Quota{MaxSessions: &maxSessions}})
	if err != nil {
		return nil, err
	}
	return s.Operator.WithToken(tenant.APIKey), nil
}

// measureAt grows the fleet, and returns the median time of a create there, one at a time.
func (s *scale) measureAt(ctx context.Context, results *report, name string, workers int) (milliseconds float64, err error) {
	const singly = 200
	err = fleet.Each(ctx, workers-s.workers, 8, func(context.Context, int) error {
		_, err := s.Add(ctx, "", fleet.Offer(2*sessionsPerWorker))
		return err
	})
	for s.workers = workers; len(s.tenants) < max(workers/workersPerTenant, 4) && err == nil; {
		var tenant *sdk.Client
		tenant, err = s.addTenant(ctx, 100_000)
		s.tenants = append(s.tenants, tenant)
	}
	if err != nil {
		return 0, err
	}
	// The last fifth of the sessions, at most 3,000, are the ones that are timed.
	wanted := workers * sessionsPerWorker
	timed := min(wanted/5, 3000)
	if err := fleet.Each(ctx, wanted-s.sessions-timed-singly, 24, s.create); err != nil {
		return 0, err
	}
	began, spent := time.Now(), s.processorTime()
	err = fleet.Each(ctx, timed, 24, s.create)
	rate, busy := float64(timed)/time.Since(began).Seconds(), s.processorTime().since(spent, began)
	var times []float64
	for number := 0; number < singly && err == nil; number++ {
		began := time.Now()
		err = s.create(ctx, number)
		times = append(times, since(began))
	}
	if s.sessions = wanted; err != nil {
		return 0, err
	}
	began, spent = time.Now(), s.processorTime()
	time.Sleep(20 * time.Second)
	idle := s.processorTime().since(spent, began)
	for i, part := range []string{"server", "postgres", "simulation"} {
		results.Figures[name+"_idle_"+part+"_cores"], results.Figures[name+"_placement_"+part+"_ms"] = idle[i], (busy[i]-idle[i])*1000/rate
	}
	results.Figures[name+"_placements_per_second"], results.Figures[name+"_placement_ms"] = rate, median(times)
	fmt.Printf("%d workers, %d sessions: %.0f placements a second, %.1f ms singly; cores of the server, Postgres and the simulation: %.2f busy, %.2f idle\n",
		workers, wanted, rate, median(times), busy, idle)
	return median(times), nil
}

// usage is the seconds of processor time that the server, Postgres and this process have had.
type usage [3]float64

func (s *scale) processorTime() (u usage) {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue
		}
		switch pid, seconds := process.PID, stat.CPUTime(); {
		case pid == s.Servers[0].PID():
			u[0] += seconds
		case pid == s.postgres.PID() || stat.PPID == s.postgres.PID():
			// Backends that have ended count for their parent, in ticks of 10 ms.
			u[1] += seconds + float64(stat.CUTime+stat.CSTime)/100
		case pid == os.Getpid():
			u[2] += seconds
		}
	}
	return u
}

// since returns the cores that each has kept busy.
func (u usage) since(earlier usage, began time.Time) usage {
	for i := range u {
		u[i] = (u[i] - earlier[i]) / time.Since(began).Seconds()
	}
	return u
}

// requireAllHeld fails if a session or a lease was lost on the way.
func (s *scale) requireAllHeld(ctx context.Context, results *report) error {
	all, err := sdk.Collect(s.Operator.ListWorkers(ctx))
	var connected, sessions int
	for _, worker := range all {
		if worker.Connected {
			connected, sessions = connected+1, sessions+int(worker.Sessions)
		}
	}
	if err == nil && (connected != s.workers || sessions != s.sessions) {
		return fmt.Errorf("%d workers hold %d sessions, where %d should hold %d", connected, sessions, s.workers, s.sessions)
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.Servers[0].PID()))
	var size, resident float64
	_, errSize := fmt.Sscan(string(status), &size, &resident)
	var bytes float64
	errBytes := s.postgres.Admin.QueryRowContext(ctx, "SELECT pg_database_size('test1')").Scan(&bytes)
	results.Figures["full_server_mib"], results.Figures["full_database_mib"] = resident*float64(os.Getpagesize())/(1<<20), bytes/(1<<20)
	return cmp.Or(err, errSize, errBytes)
}

// drain runs a batch through a quota of 50, beside all the rest.
func (s *scale) drain(ctx context.Context, results *report) error {
	tenant, err := s.addTenant(ctx, 50)
	if err != nil {
		return err
	}
	began := time.Now()
	queued, most, err := fleet.Drain(ctx, tenant, batchSize, func(context.Context, string) error { return nil })
	results.Figures["batch_seconds"] = time.Since(began).Seconds()
	fmt.Printf("a batch of %d, of which %d waited, drained in %.0f s with at most %d running\n", batchSize, queued, time.Since(began).Seconds(), most)
	return err
}
