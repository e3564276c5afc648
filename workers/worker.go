// Package workers is the daemon that runs sandboxes.
//
// A worker dials the server, makes its sandboxes match the assignments that it
// is given, and reports what it sees. It holds no database handle. It enforces
// deadlines by itself, and freezes its sandboxes when its lease runs out.
package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/registry"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
	"github.com/bulkhead-sandbox/bulkhead/workers/canary"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/warm"
)

// Config is what a worker needs to run.
type Config struct {
	// ServerURLs are tried in turn.
	ServerURLs []string
	Dialer     tunnel.Dialer
	Layout     host.Layout
	// Containerd is the socket of an existing containerd. If it is empty, the
	// worker runs its own.
	Containerd  string
	MaxSessions int64
	// WarmSandboxes bounds those that are booted ahead of their sessions.
	WarmSandboxes int
	// MemoryOvercommit is how many times the machine's memory may be promised.
	MemoryOvercommit float64
	// MinFreeDiskMiB is the free space that the worker defends.
	MinFreeDiskMiB int64
	// DrainTimeout is how long sessions may go on once the worker is told to stop.
	DrainTimeout time.Duration
	// ImageCacheMiB, MaxImageMiB and FetchTimeout bound images.
	ImageCacheMiB, MaxImageMiB int64
	FetchTimeout               time.Duration
	Registry                   *registry.Client
	Gateway                    gateway.Config
	Log                        *slog.Logger
	// Ready is called once, when the worker can take sessions.
	Ready func(leaseHeld func() bool)
}

type worker struct {
	Config
	runtime  *sandbox.Runtime
	images   *images.Store
	states   *states
	warm     *warm.Pool
	gateway  *gateway.Gateway
	gVisor   string
	capacity wire.Capacity
	lanes    map[tunnel.Lane]*lane
	// starting bounds the creates in progress; more at once only slow each other.
	starting chan struct{}
	wakeSync chan struct{}
	lease    lease
	// live counts sandboxes, and shipping the ended sessions whose records the server lacks.
	live, shipping              sync.WaitGroup
	diskLow, draining, outdated atomic.Bool
	revoke                      context.CancelCauseFunc
	// halted is set from a halt on this host until the server has latched it.
	halted  atomic.Pointer[wire.Halt]
	halting sync.Mutex
	cutting sync.RWMutex
	// canaries holds a *canary.Set by wire.Ref, and each session's latest by its ID.
	canaries sync.Map

	mu       sync.Mutex
	sessions map[wire.Ref]*session
	// buried remembers what has gone, so that a late assignment cannot start it again.
	buried   map[wire.Ref]grave
	stopping bool
}

// Run serves until ctx ends or the worker is revoked, and then removes its sandboxes.
func Run(ctx context.Context, config Config) error {
	w := &worker{
		Config:   config,
		gateway:  gateway.New(config.Gateway),
		lanes:    map[tunnel.Lane]*lane{tunnel.Control: {}, tunnel.Data: {}},
		starting: make(chan struct{}, 2*runtime.NumCPU()),
		wakeSync: make(chan struct{}, 1),
		sessions: map[wire.Ref]*session{},
		buried:   map[wire.Ref]grave{},
	}
	working, revoke := context.WithCancelCause(context.WithoutCancel(ctx))
	defer revoke(nil)
	w.revoke = revoke
	if err := canary.Plant(); err != nil {
		return err
	}
	closeRuntime, err := w.openRuntime(ctx)
	if err != nil {
		return err
	}
	defer closeRuntime()
	w.warm = w.newPool()
	runsc, err := os.Stat(w.Layout.Runtime.Runsc())
	if err != nil {
		return err
	}
	w.capacity.Image = w.images.Base.Digest
	if w.capacity.Setup, err = w.describeSetup(ctx); err != nil {
		return err
	}
	_ = w.watchHalt(ctx)
	if err := w.recoverSessions(ctx); err != nil {
		return err
	}

	// The links outlive ctx, to report the shutdown.
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	var links sync.WaitGroup
	defer links.Wait()
	defer unlink()
	links.Go(func() { w.keepOpen(linked, tunnel.Control, w.controlRoutes()) })
	links.Go(func() { w.keepOpen(linked, tunnel.Data, w.dataRoutes()) })
	links.Go(func() { periodic.Run(linked, w.Log, "check the disk", 500*time.Millisecond, w.guardDisk) })
	links.Go(func() { periodic.Run(working, w.Log, "sample sandboxes", sampleInterval, w.sample) })
	links.Go(func() { periodic.Run(linked, w.Log, "look for a halt", 100*time.Millisecond, w.watchHalt) })
	links.Go(func() {
		periodic.Run(working, w.Log, "remove unused namespaces", 10*time.Second, w.runtime.DropIdleNamespaces)
	})
	links.Go(func() {
		periodic.Run(working, w.Log, "take sessions", 500*time.Millisecond, func(context.Context) error { return w.guardRunsc(runsc) })
	})
	links.Go(func() { w.warm.Run(working) })
	telemetry.Measure(w.Log, w.report)
	defer context.AfterFunc(ctx, func() { w.drain(working); revoke(nil) })()
	w.syncUntil(working)
	w.stopSessions()
	if err := context.Cause(working); wire.HasCode(err, wire.CodeRevoked) {
		return fmt.Errorf("%w, so its sandboxes were removed; to join anew, delete %s", err, w.identityPath())
	}
	if !waitUpTo(&w.shipping, 5*time.Second) {
		w.Log.Warn("some records are not shipped; the next start will try again")
	}
	final, cancel := context.WithTimeout(linked, 5*time.Second)
	defer cancel()
	if _, err := w.sync(final); err != nil {
		w.Log.Warn("the server was not told of the shutdown", "error", err)
	}
	return nil
}

func sessionsDir(layout host.Layout) string { return filepath.Join(layout.Data, "sessions") }

func (w *worker) openRuntime(ctx context.Context) (closeAll func(), err error) {
	if err := errors.Join(os.MkdirAll(sessionsDir(w.Layout), 0o700), os.MkdirAll(w.Layout.Run, 0o700), w.measure()); err != nil {
		return nil, err
	}
	w.gVisor = host.RunscVersion(ctx, w.Layout.Runtime.Runsc())
	socket, stopContainerd := w.Containerd, func() {}
	if socket == "" {
		socket = containerd.Socket(w.Layout)
		if stopContainerd, err = containerd.Start(w.Layout, w.Log); err != nil {
			return nil, err
		}
	}
	connected, err := containerd.Connect(ctx, socket)
	if err != nil {
		stopContainerd()
		if w.Containerd == "" {
			err = fmt.Errorf("%w; see %s", err, containerd.LogPath(w.Layout))
		}
		return nil, err
	}
	closeAll = func() {
		_ = connected.Close()
		stopContainerd()
		// What is left of a sandbox stays where the next start will find it.
		if w.runtime != nil && w.runtime.Idle() {
			if err := errors.Join(w.runtime.Close(), host.RemoveTree(w.Layout.Run)); err != nil {
				w.Log.Warn("clean-up is incomplete", "error", err)
			}
		}
	}
	if w.runtime, err = sandbox.NewRuntime(connected, w.Layout); err == nil {
		w.runtime.ShareShims = w.Containerd == ""
		err = w.openStores(ctx)
	}
	if err != nil {
		closeAll()
		return nil, err
	}
	return closeAll, nil
}

func (w *worker) openStores(ctx context.Context) error {
	w.states = &states{root: filepath.Join(w.Layout.Data, "states"), bySnapshot: map[string]*state{}}
	own, err := w.runtime.OwnFiles()
	if err = cmp.Or(err, os.RemoveAll(w.states.root)); err == nil {
		w.images, err = images.Open(ctx, images.Config{
			Dir: filepath.Join(w.Layout.Data, "layers"), CacheBytes: w.ImageCacheMiB << 20, MaxImageBytes: w.MaxImageMiB << 20, MinFreeMiB: w.MinFreeDiskMiB,
			Registry: w.Registry, Server: serverBlobs{w}, Log: w.Log,
		}, w.Layout.Runtime.BaseImage(), own)
	}
	return err
}

func (w *worker) measure() error {
	memory, err := host.MemoryMiB()
	w.capacity = wire.Capacity{
		Sessions: w.MaxSessions, MemoryMiB: int64(float64(memory) * w.MemoryOvercommit),
		LargestMilliCPUs: int64(runtime.NumCPU()) * 1000, LargestMemoryMiB: memory,
	}
	return err
}

// drain takes no new sessions, and returns when the last has ended or its time is up.
func (w *worker) drain(ctx context.Context) {
	w.draining.Store(true)
	w.warm.Wake()
	w.requestSync()
	for deadline := time.Now().Add(w.DrainTimeout); len(w.allSessions()) > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *worker) stopSessions() {
	w.mu.Lock()
	w.stopping = true
	w.mu.Unlock()
	for _, s := range w.allSessions() {
		s.stop(shutdown)
	}
	if !waitUpTo(&w.live, 2*time.Minute) {
		w.Log.Error("some sandboxes could not be removed; the next start will try again")
	}
}

func waitUpTo(group *sync.WaitGroup, patience time.Duration) (finished bool) {
	done := make(chan struct{})
	go func() { group.Wait(); close(done) }()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

var shutdown = wire.End{Reason: wire.EndShutdown, Detail: "the worker was stopped"}
