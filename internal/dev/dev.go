// Package dev runs a whole deployment in one process: a server, one worker and
// its containerd.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/assurance"
	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/internal/devissuer"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/workers"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// DefaultDataDir is not under a home directory, since the daemon is root and
// homes are often on file systems that cannot hold an image.
const DefaultDataDir = "/var/lib/bulkhead/dev"

// DefaultListen is used if no address is configured and its port is free.
const DefaultListen = "127.0.0.1:7700"

// firstName is that of the first tenant, its service account, the worker and the built-in issuer.
const firstName = "dev"

// Options configure one run.
type Options struct {
	config.Config
	// DataDir is absolute.
	DataDir string
	Runtime host.Runtime
	Log     *slog.Logger
	Out     io.Writer
}

type deployment struct {
	Options
	server.Services
	url    string
	issuer *devissuer.Issuer
	layout host.Layout
}

// Run serves until ctx ends, and then removes its sandboxes.
func Run(ctx context.Context, options Options) error {
	// sudo passes a stricter umask on, which would close the image's root to the
	// sandbox's user, and the data directory to the invoking one.
	syscall.Umask(0o022)
	d := &deployment{Options: options}
	unlock, err := d.claimDataDir()
	if err != nil {
		return err
	}
	defer unlock()
	earlier := d.withdrawEnv()
	listener, err := d.listen(earlier)
	if err != nil {
		return err
	}
	defer listener.Close()
	db, err := store.Open(ctx, cmp.Or(d.Database, filepath.Join(d.DataDir, "server", "bulkhead.db")))
	if err != nil {
		return err
	}
	defer db.Close()
	handler, err := d.wire(db)
	if err != nil {
		return err
	}
	stopProfiles, err := serveProfiles(d.DebugListen)
	if err != nil {
		return err
	}
	defer stopProfiles()

	// The server outlives ctx, so that it hears the worker end its sessions.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopServing()
	web := handler.HTTP(serving)
	defer web.Close()
	running.Go(func() { _ = web.Serve(listener) })
	running.Go(func() { d.Sessions.Run(serving) })
	running.Go(func() { d.Sessions.Approvals.Run(serving) })
	running.Go(func() { d.Tenants.Run(serving) })
	running.Go(func() { d.Tenants.Evidence.Run(serving) })
	running.Go(func() { d.Audit.Run(serving) })
	running.Go(func() { d.Assurance.Run(ctx) })
	return d.runWorker(ctx, earlier)
}

func (d *deployment) wire(db *store.DB) (*server.Server, error) {
	const issuerPath = "/issuer"
	masterKey, errKey := seal.LoadKey(filepath.Join(d.DataDir, "server", "master.key"))
	guard, err := d.Gateway.Guard()
	if err := cmp.Or(errKey, err); err != nil {
		return nil, err
	}
	public := cmp.Or(strings.TrimSuffix(d.PublicURL, "/"), d.url)
	d.issuer = devissuer.New(devissuer.Config{
		Key: masterKey.Derive("built-in issuer"), PublicURL: public + issuerPath, LocalURL: d.url + issuerPath,
		RedirectURI: public + "/auth/callback/platform/" + firstName, AfterEntry: "/auth/login?next=/console&issuer=platform/" + firstName,
	})
	builtIn := tenants.PlatformIssuer{Name: firstName, Location: d.url + issuerPath, IssuerSettings: sdk.IssuerSettings{
		URL: devissuer.Name, Audience: devissuer.Audience, ClientID: devissuer.ClientID,
		Rules: []sdk.ClaimRule{{Claims: map[string]string{"sub": devissuer.Subject}, Role: sdk.RoleOperator}},
	}}
	log, placement := d.Options.Log, scheduler.New(db, d.Worker.Lease)
	identity := tenants.New(tenants.Config{
		DB: db, Log: log, MasterKey: masterKey, URL: public, Guard: guard, PlatformIssuers: append(d.Operators, builtIn),
		KeyLifetime: d.IssuerKeyLifetime, UsagePeriod: d.UsagePeriod,
		BlobDir: filepath.Join(d.DataDir, "server", "blobs"), Retention: d.Evidence.Retention,
	})
	d.Services = server.Services{
		Tenants: identity, Scheduler: placement, Log: log,
		Sessions: &sessions.Service{DB: db, Scheduler: placement, Tenants: identity, Evidence: identity.Evidence, Log: log, ResultRetention: d.ResultRetention},
	}
	d.Sessions.Approvals = &approvals.Service{Tenants: identity, Footing: d.Sessions.Footing}
	identity.RulesChanged, identity.Pass = d.Sessions.RulesChanged, d.Sessions.Approvals.Pass
	d.Audit = audit.New(audit.Config{Tenants: identity, Sessions: d.Sessions, MinRetention: d.Evidence.MinRetention})
	own, err := sdk.New(d.url, "")
	if err != nil {
		return nil, err
	}
	d.Assurance = assurance.New(probes.Services{Tenants: identity, Sessions: d.Sessions, Audit: d.Audit, API: own})
	handler := server.New(d.Services)
	handler.Mount(issuerPath, d.issuer)
	return handler, nil
}

func (d *deployment) claimDataDir() (unlock func(), err error) {
	// The invoking user must be able to reach dev.env, and nothing else.
	if err := os.MkdirAll(d.DataDir, 0o755); err != nil {
		return nil, err
	}
	if d.DataDir, err = filepath.EvalSymlinks(d.DataDir); err != nil {
		return nil, err
	}
	d.layout = host.NewLayout(filepath.Join(d.DataDir, "worker"), d.Runtime)
	if err := errors.Join(os.MkdirAll(filepath.Join(d.DataDir, "server"), 0o700), os.MkdirAll(host.RunRoot, 0o755)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(d.DataDir, "server", "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another `bulkhead dev` is using %s; stop it, or choose another --data-dir", d.DataDir)
	}
	return func() { _ = lock.Unlock() }, nil
}

func (d *deployment) listen(earlier Env) (net.Listener, error) {
	listener, err := net.Listen("tcp", cmp.Or(d.Listen, DefaultListen))
	if errors.Is(err, syscall.EADDRINUSE) && d.Listen == "" {
		// The last run's port comes first, so that its clients keep working.
		if listener, err = net.Listen("tcp", strings.TrimPrefix(cmp.Or(earlier.URL, "127.0.0.1:0"), "http://")); err != nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	address := *listener.Addr().(*net.TCPAddr)
	if !address.IP.IsLoopback() {
		d.Options.Log.Warn("serving plain HTTP beyond this machine; credentials travel unencrypted", "address", &address)
	}
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	d.url = "http://" + address.String()
	return listener, nil
}

func (d *deployment) runWorker(ctx context.Context, earlier Env) error {
	token, err := d.Scheduler.Enrol(ctx, firstName)
	if err != nil {
		return err
	}
	if _, err := os.Stat(d.layout.Data); err != nil {
		fmt.Fprintln(d.Out, "Unpacking the base image (once for this data directory)...")
	}
	proxy, _ := d.Gateway.ProxyURL() // checked with the file
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var welcome sync.WaitGroup
	err = workers.Run(working, workers.Config{
		ServerURL: cmp.Or(d.Worker.ServerURL, d.url), Token: token, Layout: d.layout, Containerd: d.Worker.Containerd,
		MaxSessions: d.Worker.MaxSessions, MemoryOvercommit: d.Worker.MemoryOvercommit, MinFreeDiskMiB: d.Worker.MinFreeDiskMiB,
		Gateway: gateway.Config{Guard: d.Tenants.Guard, Proxy: proxy, NoProxy: d.Gateway.NoProxy, Log: d.Options.Log},
		Log:     d.Options.Log,
		Ready: func() {
			welcome.Go(func() {
				if err := d.welcome(working, earlier); err != nil {
					stop(err)
				}
			})
		},
	})
	welcome.Wait()
	_ = os.Remove(d.announcement())
	if ctx.Err() != nil {
		return nil // asked to stop, whatever that interrupted
	}
	return cmp.Or(err, context.Cause(working))
}
