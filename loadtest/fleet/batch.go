package fleet

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Each makes that many calls, with some number of them at once.
func Each(ctx context.Context, count, atOnce int, call func(ctx context.Context, number int) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(atOnce)
	for number := 0; number < count && ctx.Err() == nil; number++ {
		calls.Go(func() error { return call(ctx, number) })
	}
	return calls.Wait()
}

// Drain queues a whole batch, and then runs job in each session as it starts, and deletes it.
// It returns how many had to wait, and the most that ever ran at once.
func Drain(ctx context.Context, client *sdk.Client, size int, job func(ctx context.Context, sessionID string) error) (queued int64, most int, _ error) {
	err := Each(ctx, size, 16, func(ctx context.Context, _ int) error {
		session, err := client.CreateSession(ctx, sdk.SessionRequest{QueueSeconds: 3600, TimeoutSeconds: 3600})
		if err == nil && session.State == sdk.StateQueued {
			atomic.AddInt64(&queued, 1)
		}
		return err
	})
	for done, progress := 0, time.Now(); done < size && err == nil; {
		var running []sdk.Session
		if running, err = sdk.Collect(client.ListSessions(ctx, sdk.SessionFilter{States: []string{sdk.StateRunning}})); len(running) == 0 {
			if time.Sleep(10 * time.Millisecond); time.Since(progress) > time.Minute {
				return queued, most, fmt.Errorf("only %d of %d sessions ran", done, size)
			}
			continue
		}
		done, most, progress = done+len(running), max(most, len(running)), time.Now()
		err = Each(ctx, len(running), 8, func(ctx context.Context, i int) error {
			if err := job(ctx, running[i].ID); err != nil {
				return err
			}
			return client.DeleteSession(ctx, running[i].ID)
		})
	}
	return queued, most, err
}
