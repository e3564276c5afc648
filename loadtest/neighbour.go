package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const neighbourExecs, flooders = 500, 32

func p99(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)*99/100] }

// measureNeighbour has the dev tenant, with no limit on its rate, flood the API and its gateway beside another.
func measureNeighbour(ctx context.Context, results *report, dev *devproc.Dev) error {
	var fetched, called atomic.Int64
	server, err := upstream.Start(dev.Dir, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }), "flooded.test")
	if err != nil {
		return err
	}
	defer server.Close()
	dev.Config = server.Config
	if err := dev.Start(); err != nil {
		return err
	}
	tenant, err := dev.Client.WithToken(dev.AdminToken).CreateTenant(ctx, sdk.TenantRequest{Name: "quiet"})
	if err != nil {
		return err
	}
	quiet := governed{dev.Client.WithToken(tenant.APIKey)}
	id, errQuiet := quiet.create(ctx)
	loud, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{PolicyDocument: "{version: 1, tier: development, rules: [{effect: allow, host: flooded.test}]}"})
	if err := cmp.Or(errQuiet, err); err != nil {
		return err
	}
	sample := func() (times []float64, err error) {
		for i := 0; i < neighbourExecs && err == nil; i++ {
			time.Sleep(5 * time.Millisecond)
			began := time.Now()
			err = quiet.execTrue(ctx, id)
			times = append(times, since(began))
		}
		return times, err
	}
	alone, errAlone := sample()
	flooding, stop := context.WithCancel(ctx)
	var flood sync.WaitGroup
	_, errFlood := dev.Client.StartProcess(ctx, loud.ID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{
		Command: "curl -sZ --parallel-max 32 'https://flooded.test/[1-10000000]' >/dev/null", TimeoutSeconds: 280,
	}})
	for range flooders {
		flood.Go(func() {
			for flooding.Err() == nil {
				if _, err := dev.Client.Files(loud.ID).Stat(flooding, "/tmp"); err == nil {
					called.Add(1)
				}
			}
		})
	}
	began := time.Now()
	beside, err := sample()
	stop()
	flood.Wait()
	if err := cmp.Or(errAlone, errFlood, err); err != nil {
		return err
	} else if fetched.Load() == 0 || called.Load() == 0 {
		return errors.New("there was no flood")
	}
	results.note("flood_calls_per_s", float64(called.Load())/time.Since(began).Seconds())
	results.note("flood_fetches_per_s", float64(fetched.Load())/time.Since(began).Seconds())
	results.versus("neighbour_p50", median(beside), median(alone), "alone")
	results.expect("neighbour", results.versus("neighbour", p99(beside), p99(alone), "alone"), 2)
	return nil
}
