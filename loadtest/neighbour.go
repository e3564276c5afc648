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
	var fetched atomic.Int64
	server, err := upstream.Start(dev.Dir, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }), "flooded.test")
	if err != nil {
		return err
	}
	defer server.Close()
	dev.Config = server.Config
	return withBare(ctx, dev, func(_ governed, bare *bare) error { return besideAFlood(ctx, results, dev, bare, &fetched) })
}

// besideAFlood also times bare containerd, which shares only the processors with the flood, and so shows what that alone costs.
func besideAFlood(ctx context.Context, results *report, dev *devproc.Dev, bare *bare, fetched *atomic.Int64) (err error) {
	var called atomic.Int64
	bareID, err := bare.create(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, bare.remove(ctx, bareID)) }()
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
	sample := func(s subject, id string) (times []float64, err error) {
		for i := 0; i < neighbourExecs && err == nil; i++ {
			time.Sleep(5 * time.Millisecond)
			began := time.Now()
			err = s.execTrue(ctx, id)
			times = append(times, since(began))
		}
		return times, err
	}
	alone, errAlone := sample(quiet, id)
	bareAlone, errBareAlone := sample(bare, bareID)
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
	beside, err := sample(quiet, id)
	bareBeside, errBare := sample(bare, bareID)
	stop()
	flood.Wait()
	if err := cmp.Or(errAlone, errBareAlone, errFlood, errBare, err); err != nil {
		return err
	} else if fetched.Load() == 0 || called.Load() == 0 {
		return errors.New("there was no flood")
	}
	results.note("flood_calls_per_s", float64(called.Load())/time.Since(began).Seconds())
	results.note("flood_fetches_per_s", float64(fetched.Load())/time.Since(began).Seconds())
	results.versus("neighbour_bare", p99(bareBeside), p99(bareAlone), "alone")
	results.versus("neighbour_p50", median(beside), median(alone), "alone")
	results.expect("neighbour", results.versus("neighbour", p99(beside), p99(alone), "alone"), 2)
	return nil
}
