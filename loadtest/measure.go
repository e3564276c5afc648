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
	starts        = 30
	execsPerStart = 5
	idleSandboxes = 50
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

func (g governed) execTrue(ctx context.Context, id string) error {
	result, err := g.client.Exec(ctx, id, sdk.ExecRequest{Argv: []string{"true"}})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("true exited with %d", result.ExitCode)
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

func measureSessions(ctx context.Context, results *report, dev *devproc.Dev) error {
	if err := dev.Start(); err != nil {
		return err
	}
	bare, err := newBare(ctx, dev.Layout())
	if err != nil {
		return err
	}
	defer bare.close()
	ours := governed{dev.Client}

	// The two take turns, so that noise on the machine reaches both alike.
	var our, their timings
	for range starts {
		if err := errors.Join(our.sample(ctx, ours), their.sample(ctx, bare)); err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	results.expect("cold_create", results.compare("cold_create", "ms", median(our.create), median(their.create)), 1.3)
	results.compare("cold_start", "ms", median(our.start), median(their.start))
	results.expect("exec", results.compare("exec", "ms", median(our.exec), median(their.exec)), 0.3)

	ourMemory, err := idleMemory(ctx, ours, dev)
	if err != nil {
		return err
	}
	bareMemory, err := idleMemory(ctx, bare, dev)
	if err != nil {
		return err
	}
	results.compare("memory", "mib", ourMemory, bareMemory)
	results.expect("memory_mib", ourMemory, 25)
	return nil
}
