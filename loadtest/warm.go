package main

import (
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

const (
	// warmSandboxes is a worker's default.
	warmSandboxes = 16
	burstSize     = 100
)

func measureWarm(ctx context.Context, results *report, dev *devproc.Dev) error {
	dev.Warm = warmSandboxes
	return withBare(ctx, dev, func(ours governed, bare *bare) error {
		our, their, err := sampleBoth(ctx, ours, bare, 30, 400*time.Millisecond)
		if err != nil {
			return err
		}
		results.compare("warm_create", "ms", median(our.create), median(their.create))
		results.expect("warm_start", results.compare("warm_start", "ms", median(our.start), median(their.start)), 0.1)
		return errors.Join(measureNode(ctx, results, ours), measureBurst(ctx, results, ours, bare))
	})
}

// measureNode takes the figure that hosted services publish.
func measureNode(ctx context.Context, results *report, ours governed) error {
	var times []float64
	for range 15 {
		time.Sleep(400 * time.Millisecond)
		began := time.Now()
		id, err := ours.create(ctx)
		if err != nil {
			return err
		}
		err = ours.exec(ctx, id, "node", "-v")
		times = append(times, since(began))
		if err := errors.Join(err, ours.remove(ctx, id)); err != nil {
			return err
		}
	}
	results.note("first_node_ms", median(times))
	return nil
}

// startMany starts sandboxes and runs a first command in each. The caller removes those that it returns, even if it fails.
func startMany(ctx context.Context, s subject, count, atOnce int) ([]string, error) {
	created := make([]string, count)
	var starting errgroup.Group
	starting.SetLimit(atOnce)
	for i := range created {
		starting.Go(func() (err error) {
			if created[i], err = s.create(ctx); err != nil {
				return err
			}
			return s.execTrue(ctx, created[i])
		})
	}
	return created, starting.Wait()
}

func removeMany(ctx context.Context, s subject, ids []string) error {
	var removing errgroup.Group
	removing.SetLimit(16)
	for _, id := range ids {
		if id != "" {
			removing.Go(func() error { return s.remove(context.WithoutCancel(ctx), id) })
		}
	}
	return removing.Wait()
}

func burst(ctx context.Context, s subject, atOnce int) (float64, error) {
	time.Sleep(4 * time.Second) // for the last one's teardown, and the pool
	began := time.Now()
	created, err := startMany(ctx, s, burstSize, atOnce)
	took := since(began)
	return took, errors.Join(err, removeMany(ctx, s, created))
}

func measureBurst(ctx context.Context, results *report, ours governed, bare *bare) error {
	ourTime, err := burst(ctx, ours, burstSize)
	best := math.Inf(1)
	for _, atOnce := range []int{results.CPUs, 2 * results.CPUs, 8 * results.CPUs} {
		took, failed := burst(ctx, bare, atOnce)
		best, err = min(best, took), errors.Join(err, failed)
	}
	least, errLeast := burst(ctx, shellOnly{bare}, 2*results.CPUs)
	if err = errors.Join(err, errLeast); err == nil {
		results.expect("burst", results.compare("burst", "ms", ourTime, best), 0.9)
		results.compare("burst_floor", "ms", least, best)
	}
	return err
}
