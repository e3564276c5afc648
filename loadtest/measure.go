package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	// coldStarts is so many because one can differ from the next by a quarter.
	coldStarts    = 100
	execsPerStart = 5
)

// subject is a way to run sandboxes.
type subject interface {
	create(context.Context) (id string, err error)
	// execTrue runs `true` and waits for it.
	execTrue(ctx context.Context, id string) error
	remove(ctx context.Context, id string) error
}

// governed is Bulkhead, through its SDK.
type governed struct{ client *sdk.Client }

func (g governed) create(ctx context.Context) (string, error) {
	session, err := g.client.CreateSession(ctx, sdk.SessionRequest{})
	if err != nil {
		return "", err
	}
	return session.ID, nil
}

func (g governed) execTrue(ctx context.Context, id string) error { return g.exec(ctx, id, "true") }

func (g governed) exec(ctx context.Context, id string, argv ...string) error {
	result, err := g.client.Exec(ctx, id, sdk.ExecRequest{Argv: argv})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("%s exited with %d", argv[0], result.ExitCode)
	}
	return err
}

func (g governed) remove(ctx context.Context, id string) error {
	return g.client.DeleteSession(ctx, id)
}

// timings are in milliseconds.
type timings struct{ create, start, exec []float64 }

func since(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// inTurn returns the median milliseconds of each step, with a rest before every one.
func inTurn(rounds int, rest time.Duration, steps ...func() error) (medians []float64, _ error) {
	times := make([][]float64, len(steps))
	for range rounds {
		for i, run := range steps {
			time.Sleep(rest)
			began := time.Now()
			if err := run(); err != nil {
				return nil, err
			}
			times[i] = append(times[i], since(began))
		}
	}
	for _, taken := range times {
		medians = append(medians, median(taken))
	}
	return medians, nil
}

func (t *timings) sample(ctx context.Context, s subject) (err error) {
	began := time.Now()
	id, err := s.create(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.remove(context.WithoutCancel(ctx), id)) }()
	t.create = append(t.create, since(began))
	if err := s.execTrue(ctx, id); err != nil {
		return err
	}
	t.start = append(t.start, since(began))
	for range execsPerStart {
		began := time.Now()
		if err := s.execTrue(ctx, id); err != nil {
			return err
		}
		t.exec = append(t.exec, since(began))
	}
	return nil
}

// sampleBoth has the two take turns, so that noise on the machine reaches both alike. Each finds the machine at rest.
func sampleBoth(ctx context.Context, ours, bare subject, starts int, rest time.Duration) (our, their timings, err error) {
	for i := 0; i < starts && err == nil; i++ {
		time.Sleep(rest)
		err = our.sample(ctx, ours)
		time.Sleep(rest)
		err = errors.Join(err, their.sample(ctx, bare))
	}
	return our, their, err
}

// withBare starts a deployment, and the bare side on its containerd.
func withBare(ctx context.Context, dev *devproc.Dev, use func(governed, *bare) error) error {
	if err := dev.Start(); err != nil {
		return err
	}
	bare, err := newBare(ctx, dev.Layout())
	if err != nil {
		return err
	}
	defer bare.close()
	return use(governed{dev.Client}, bare)
}

func measureSessions(ctx context.Context, results *report, dev *devproc.Dev) error {
	steps, err := newStepClock(ctx, dev)
	if err != nil {
		return err
	}
	return withBare(ctx, dev, func(ours governed, bare *bare) error {
		if _, err := steps.lap(ctx, "boot"); err != nil {
			return err
		}
		our, their, err := sampleBoth(ctx, ours, bare, coldStarts, 50*time.Millisecond)
		if err != nil {
			return err
		}
		results.expect("cold_create", results.compare("cold_create", "ms", median(our.create), median(their.create)), 1.3)
		results.expect("cold_start", results.compare("cold_start", "ms", median(our.start), median(their.start)), 0.9)
		results.expect("exec", results.compare("exec", "ms", median(our.exec), median(their.exec)), 0.2)
		return steps.note(ctx, results, "boot")
	})
}
