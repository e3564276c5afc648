package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

const (
	idleSandboxes = 300
	// idleTime is how long processor time is counted for. The kernel counts it in ticks of 10 ms.
	idleTime = 10 * time.Second
)

func measureMemory(ctx context.Context, results *report, dev *devproc.Dev) error {
	return withBare(ctx, dev, func(ours governed, bare *bare) error {
		time.Sleep(2 * time.Second)
		results.note("idle_cores", idleCores(dev))
		ourMiB, ourCores, errOurs := idleCost(ctx, ours, dev)
		bareMiB, bareCores, err := idleCost(ctx, bare, dev)
		if err := errors.Join(errOurs, err); err != nil {
			return err
		}
		results.expect("memory", results.compare("memory", "mib", ourMiB, bareMiB), 1.25)
		results.expect("memory_mib", ourMiB, 25)
		results.note("idle_cores_at_300", ourCores)
		results.note("bare_idle_cores_at_300", bareCores)
		return nil
	})
}

// idleCost returns the MiB that one more idle sandbox costs, and the cores that all of them keep busy.
func idleCost(ctx context.Context, s subject, dev *devproc.Dev) (mib, cores float64, err error) {
	before, _ := footprint(dev)
	created, err := startMany(ctx, s, idleSandboxes, 4)
	defer func() { err = errors.Join(err, removeMany(ctx, s, created)) }()
	if err != nil {
		return 0, 0, err
	}
	time.Sleep(3 * time.Second)
	cores = idleCores(dev)
	after, _ := footprint(dev)
	return float64(after-before) / 1024 / idleSandboxes, cores, nil
}

func idleCores(dev *devproc.Dev) float64 {
	began := time.Now()
	_, before := footprint(dev)
	time.Sleep(idleTime)
	took := time.Since(began)
	_, after := footprint(dev)
	return (after - before).Seconds() / took.Seconds()
}

// footprint adds up the proportional set sizes and the processor time of the
// daemon, its containerd, the shims and every process in a sandbox's cgroup.
func footprint(dev *devproc.Dev) (kib int64, cpu time.Duration) {
	instance := filepath.Base(dev.Layout().Run)
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		args, _ := process.CmdLine()
		cgroups, _ := process.Cgroups()
		if !strings.Contains(fmt.Sprint(args, cgroups), instance) && process.PID != dev.PID() {
			continue
		}
		sizes, _ := process.ProcSMapsRollup()
		stat, _ := process.Stat()
		kib, cpu = kib+int64(sizes.Pss>>10), cpu+time.Duration(stat.CPUTime()*float64(time.Second))
	}
	return kib, cpu
}
