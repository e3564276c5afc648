// Package load drives a deployment through the public SDK with a mix of agents.
//
// The load is open-loop: agents arrive on a schedule, whether or not earlier ones
// have been served, and a start is timed from when it was due. So a deployment that
// falls behind shows as slow, and does not slow the load down to what it can take.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// The bounds of a run.
const (
	MaxRate     = 1000
	MaxDuration = 24 * time.Hour
	MaxAtOnce   = 10_000
	// patience bounds one agent's work.
	patience = 2 * time.Minute
)

// Config describes a run.
type Config struct {
	// Rate is how many agents arrive in a second, on average.
	Rate     float64       `json:"rate"`
	Duration time.Duration `json:"duration_ns"`
	// AtOnce bounds the agents at work. One that arrives past it is shed, which is a failure.
	AtOnce   int    `json:"at_once"`
	Seed     uint64 `json:"seed"`
	Template string `json:"template,omitempty"`
	Policy   string `json:"policy,omitempty"`
	// Fetch is a URL that some agents get, which Policy must allow.
	Fetch string `json:"fetch,omitempty"`
	// Progress is given a line now and then. In a terminal, each replaces the last.
	Progress io.Writer `json:"-"`
	Terminal bool      `json:"-"`
}

// Check fails for a run that is out of bounds.
func (c Config) Check() error {
	switch {
	case !(c.Rate > 0 && c.Rate <= MaxRate):
		return fmt.Errorf("the rate must be above 0 and at most %d", MaxRate)
	case c.Duration < time.Second || c.Duration > MaxDuration:
		return fmt.Errorf("the duration must be from 1s to %s", MaxDuration)
	case c.AtOnce < 1 || c.AtOnce > MaxAtOnce:
		return fmt.Errorf("the agents at once must be from 1 to %d", MaxAtOnce)
	case c.Fetch != "" && c.Policy == "":
		return errors.New("a URL to fetch needs a policy that allows it")
	default:
		return nil
	}
}

// Run returns once every agent has finished and deleted its session. If ctx ends, no more arrive.
func Run(ctx context.Context, client *sdk.Client, config Config) (*Report, error) {
	if err := config.Check(); err != nil {
		return nil, err
	} else if _, err := client.GetMe(ctx); err != nil {
		return nil, err
	}
	random, rec := rand.New(rand.NewPCG(config.Seed, 0)), newRecorder(config.Duration)
	var agents sync.WaitGroup
	var working atomic.Int64
	stopProgress := showProgress(config, rec, &working)
	for due := time.Duration(0); due < config.Duration && sleep(ctx, time.Until(rec.began.Add(due))); {
		a := &agent{Config: config, client: client, rec: rec, due: rec.began.Add(due), random: rand.New(rand.NewPCG(random.Uint64(), 0))}
		if rec.arrive(); working.Load() >= int64(config.AtOnce) {
			rec.record(opStart, a.due, fmt.Errorf("shed: %d agents were still at work", config.AtOnce))
		} else {
			working.Add(1)
			agents.Go(func() { defer working.Add(-1); a.work(context.WithoutCancel(ctx)) })
		}
		due += time.Duration(min(random.ExpFloat64()/config.Rate, MaxDuration.Seconds()) * float64(time.Second))
	}
	agents.Wait()
	stopProgress()
	return rec.report(config), nil
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func showProgress(config Config, rec *recorder, working *atomic.Int64) (stop func()) {
	out, format := cmp.Or(config.Progress, io.Discard), map[bool]string{true: "\r\033[K%s", false: "%s\n"}[config.Terminal]
	// A log gets thirty lines or so.
	every := map[bool]time.Duration{true: time.Second, false: max(config.Duration/30, time.Second)}[config.Terminal]
	ctx, cancel := context.WithCancel(context.Background())
	var shown sync.WaitGroup
	shown.Go(func() {
		for sleep(ctx, every) {
			_, _ = fmt.Fprintf(out, format, fmt.Sprintf("%s of %s  %d at work  %s", time.Since(rec.began).Round(time.Second), config.Duration, working.Load(), rec.progress()))
		}
		if config.Terminal {
			_, _ = fmt.Fprintf(out, format, "")
		}
	})
	return func() { cancel(); shown.Wait() }
}
