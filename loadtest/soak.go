package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/loadtest/load"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// slack is how far above its start a level may end. Pools of connections and caches have their own bounds.
var slack = map[string]float64{"goroutines": 10, "descriptors": 10, "heap_mib": 8, "resident_mib": 16}

// settling comes before each reading. Idle connections close, and Go and SQLite give back free memory, within two minutes.
const settling = 150 * time.Second

// runSoak loads a deployment of its own, and fails if that has not let go of what the load took.
func runSoak(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("soak", flag.ExitOnError)
	config, out := loadFlags(flags, 2.1, 41*time.Minute)
	program := flags.String("bulkhead", "bin/bulkhead", "the built binary")
	if err := cmp.Or(parse(flags, args), config.Check()); err != nil {
		return err
	}
	// A daemon without debug_listen samples no allocations either. Printing the samples would take more memory than the slack.
	if err := os.Setenv("GODEBUG", "memprofilerate=0"); err != nil {
		return err
	}
	return withDev(*program, func(dev *devproc.Dev) error {
		server, errServer := upstream.Start(dev.Dir, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "soak.test")
		debug, err := freeAddress(ctx)
		if err := cmp.Or(errServer, err); err != nil {
			return err
		}
		defer server.Close()
		dev.Warm, dev.Config = warmSandboxes, "debug_listen: "+debug+"\n"+server.Config
		if err := dev.Start(); err != nil {
			return err
		}
		config.Policy, config.Fetch = "soak", "https://soak.test/"
		if _, err := dev.Client.PutPolicy(ctx, config.Policy, []byte("{version: 1, tier: development, rules: [{effect: allow, host: soak.test}]}")); err != nil {
			return err
		}
		return soak(ctx, gauges{dev, "http://" + debug + "/debug/pprof/"}, *config, *out)
	})
}

func soak(ctx context.Context, g gauges, config load.Config, out string) error {
	// What is made once, at its first use, belongs to the starting level.
	first := config
	first.Duration, first.Seed, first.Progress = min(config.Duration, 20*time.Second), config.Seed+1, nil
	if _, err := load.Run(ctx, g.dev.Client, first); err != nil {
		return err
	} else if err := warmUp(ctx, governed{g.dev.Client}, g.dev); err != nil {
		return err
	}
	before, err := g.read(ctx)
	if err != nil {
		return err
	}
	report, errLoad := drive(ctx, g.dev.Client, config, out)
	if report == nil {
		return errLoad
	}
	after, err := g.read(ctx)
	if err != nil {
		return err
	}
	var risen []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		fmt.Printf("%-14s %7.1f before, %7.1f after %d sessions\n", name, before[name], after[name], report.Agents)
		if after[name] > before[name]+slack[name] {
			risen = append(risen, name)
		}
	}
	if risen != nil {
		goroutines, _ := g.get(ctx, "goroutine?debug=1")
		err = fmt.Errorf("%s did not come back down\n%s", strings.Join(risen, ", "), goroutines)
	}
	return errors.Join(errLoad, err, writeJSON(out+"-levels.json", map[string]any{"before": before, "after": after}))
}

func freeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// gauges read what a deployment holds.
type gauges struct {
	dev   *devproc.Dev
	pprof string
}

func (g gauges) get(ctx context.Context, profile string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, g.pprof+profile, nil)
	if err != nil {
		return "", err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return string(text), err
}

// collect returns the heap's statistics once its garbage is given back. Go keeps as much as the last
// cycle used, so after one collection resident memory still varies by the size of the heap.
func (g gauges) collect(ctx context.Context) (heap string, err error) {
	for range 3 {
		if heap, err = g.get(ctx, "heap?gc=1&debug=1"); err != nil {
			return "", err
		}
		time.Sleep(time.Second)
	}
	return heap, nil
}

func numberAfter(text, label string) (number float64, _ error) {
	_, rest, _ := strings.Cut(text, label)
	if _, err := fmt.Sscan(rest, &number); err != nil {
		return 0, fmt.Errorf("no number follows %q", label)
	}
	return number, nil
}

// read lets the deployment settle, and empties the warm pool, whose size follows demand and is no leak.
func (g gauges) read(ctx context.Context) (map[string]float64, error) {
	select {
	case <-time.After(settling):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := emptyPool(ctx, g.dev); err != nil {
		return nil, err
	}
	process := fmt.Sprint("/proc/", g.dev.PID())
	heap, errHeap := g.collect(ctx)
	stacks, errStacks := g.get(ctx, "goroutine?debug=1")
	status, errStatus := os.ReadFile(process + "/status")
	descriptors, errDescriptors := os.ReadDir(process + "/fd")
	allocated, errAllocated := numberAfter(heap, "# HeapAlloc =")
	goroutines, errGoroutines := numberAfter(stacks, "total")
	resident, errResident := numberAfter(string(status), "RssAnon:")
	levels := map[string]float64{
		"goroutines": goroutines, "descriptors": float64(len(descriptors)), "heap_mib": allocated / (1 << 20), "resident_mib": resident / 1024,
		"processes": 0, "mounts": 0, "namespaces": 0, "cgroups": 0, "files": 0,
	}
	for _, trace := range slices.Concat(devproc.Traces(g.dev.Layout(), "ses_"), devproc.Traces(g.dev.Layout(), "sbx_")) {
		switch kind, _, _ := strings.Cut(trace, " "); {
		case kind == "process":
			levels["processes"]++
		case kind == "mount" && filepath.Base(filepath.Dir(trace)) == "netns":
			levels["namespaces"]++
		case kind == "mount":
			levels["mounts"]++
		case strings.HasPrefix(trace, "/sys/fs/cgroup/"):
			levels["cgroups"]++
		default:
			levels["files"]++
		}
	}
	return levels, cmp.Or(errHeap, errStacks, errStatus, errDescriptors, errAllocated, errGoroutines, errResident)
}

// emptyPool suspends the tenant until its worker has heard of that.
func emptyPool(ctx context.Context, dev *devproc.Dev) error {
	operator := dev.Client.WithToken(dev.AdminToken)
	if _, err := operator.ChangeTenant(ctx, "dev", sdk.TenantChange{State: sdk.TenantSuspended}); err != nil {
		return err
	}
	for deadline := time.Now().Add(30 * time.Second); len(devproc.Traces(dev.Layout(), "sbx_")) > 0 && time.Now().Before(deadline); {
		time.Sleep(500 * time.Millisecond)
	}
	_, err := operator.ChangeTenant(ctx, "dev", sdk.TenantChange{State: sdk.TenantActive})
	return err
}
