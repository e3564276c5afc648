package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
	"github.com/bulkhead-sandbox/bulkhead/workers"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// PrepareHost makes the data directory, and gives Options its real path, which names the worker's places.
func (o *Options) PrepareHost() (err error) {
	// sudo and systemd can pass a stricter umask on, which would close the image's root to the
	// sandbox's user, and dev.env to whoever started `dev`.
	syscall.Umask(0o022)
	if err := cmp.Or(os.MkdirAll(o.DataDir, 0o755), os.MkdirAll(host.RunRoot, 0o755)); err != nil {
		return err
	}
	o.DataDir, err = filepath.EvalSymlinks(o.DataDir)
	return err
}

// WorkerConfig has no identity yet.
func (o Options) WorkerConfig() (workers.Config, error) {
	runtime, errRuntime := host.FindRuntime(o.Worker.RuntimeDir)
	urls, errURLs := o.Worker.ServerURLs()
	guard, errGuard := o.Gateway.Guard()
	proxy, errProxy := o.Gateway.ProxyURL()
	pulls, errPulls := o.Registry(guard)
	roots, err := config.Roots("trust", o.Trust)
	return workers.Config{
		ServerURLs: urls, Dialer: tunnel.Dialer{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}}},
		Layout: host.NewLayout(filepath.Join(o.DataDir, "worker"), runtime), Containerd: o.Worker.Containerd,
		MaxSessions: o.Worker.MaxSessions, WarmSandboxes: int(o.Worker.WarmSandboxes),
		MemoryOvercommit: o.Worker.MemoryOvercommit, MinFreeDiskMiB: o.Worker.MinFreeDiskMiB, DrainTimeout: o.Worker.DrainTimeout,
		ImageCacheMiB: o.Images.CacheMiB, MaxImageMiB: o.Images.MaxMiB, FetchTimeout: o.Images.FetchTimeout, Registry: pulls,
		Gateway: gateway.Config{Guard: guard, Proxy: proxy, NoProxy: o.Gateway.NoProxy, Log: o.Logger}, Log: o.Logger,
	}, cmp.Or(errRuntime, errURLs, errGuard, errProxy, errPulls, err)
}

// RunWorker joins a deployment if it has not yet, and serves until ctx ends.
func RunWorker(ctx context.Context, o Options) error {
	if o.Worker.ServerURL == "" {
		return errors.New("set worker.server_url, or give --server")
	} else if err := cmp.Or(o.Gateway.RequireNamedTenants(), o.PrepareHost()); err != nil {
		return err
	}
	settings, err := o.WorkerConfig()
	if err != nil {
		return err
	}
	release, err := o.Claim("worker")
	if err != nil {
		return err
	}
	defer release()
	var leased atomic.Pointer[func() bool]
	stop, err := o.startTelemetry(ctx, "bulkhead-worker", func(context.Context) error {
		if held := leased.Load(); held == nil || !(*held)() {
			return errors.New("the worker holds no lease")
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer stop()
	machine, _ := os.Hostname()
	if err := settings.Identify(ctx, o.Worker.JoinToken, cmp.Or(o.Worker.Name, machine)); err != nil {
		return err
	}
	settings.Ready = func(held func() bool) {
		leased.Store(&held)
		o.Logger.Info("taking sessions")
	}
	return workers.Run(ctx, settings)
}
