// Package dev runs a whole deployment in one process: a server, one worker and
// its containerd.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/daemon"
	"github.com/bulkhead-sandbox/bulkhead/internal/devissuer"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/workers"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// DefaultDataDir is not under a home directory, since the daemon is root and
// homes are often on file systems that cannot hold an image.
const DefaultDataDir = "/var/lib/bulkhead/dev"

// firstName is that of the first tenant, its service account, the worker and the built-in issuer.
const firstName = "dev"

type deployment struct {
	daemon.Options
	*daemon.Server
	out    io.Writer
	url    string
	issuer *devissuer.Issuer
	layout host.Layout
}

const issuerPath = "/issuer"

// Run serves until ctx ends, and then removes its sandboxes. It greets its user on out.
func Run(ctx context.Context, options daemon.Options, out io.Writer) error {
	if options.TLS.Cert != "" {
		return errors.New("`bulkhead dev` serves plain HTTP; tls is for `bulkhead server`")
	} else if err := options.PrepareHost(); err != nil {
		return err
	}
	worker, err := options.WorkerConfig()
	if err != nil {
		return err
	}
	release, err := options.Claim("server")
	if err != nil {
		return err
	}
	defer release()
	d := &deployment{Options: options, out: out, layout: worker.Layout}
	earlier := d.withdrawEnv()
	listener, err := d.listen(earlier)
	if err != nil {
		return err
	}
	defer listener.Close()
	// Its one worker serves every tier, though red-team only while it holds no other.
	if d.Server, err = daemon.OpenServer(ctx, options, daemon.Setting{URL: d.url, DefaultTiers: policy.Tiers, LinkDomain: "localhost", BuiltIn: d.builtInIssuer}); err != nil {
		return err
	}
	defer d.Close()
	d.Mount(issuerPath, d.issuer)
	// The server outlives ctx, so that it hears the worker end its sessions.
	stop, err := d.Start(ctx, listener)
	if err != nil {
		return err
	}
	defer stop(0)
	return d.runWorker(ctx, worker, earlier)
}

func (d *deployment) builtInIssuer(public string, master seal.Ring) tenants.PlatformIssuer {
	d.issuer = devissuer.New(devissuer.Config{
		Key: master[0].Derive("built-in issuer"), PublicURL: public + issuerPath, LocalURL: d.url + issuerPath,
		RedirectURI: public + "/auth/callback/platform/" + firstName, AfterEntry: "/auth/login?next=/console&issuer=platform/" + firstName,
	})
	return tenants.PlatformIssuer{Name: firstName, Location: d.url + issuerPath, IssuerSettings: sdk.IssuerSettings{
		URL: devissuer.Name, Audience: devissuer.Audience, ClientID: devissuer.ClientID,
		Rules: []sdk.ClaimRule{{Claims: map[string]string{"sub": devissuer.Subject}, Role: sdk.RoleOperator}},
	}}
}

func (d *deployment) listen(earlier Env) (net.Listener, error) {
	listener, err := net.Listen("tcp", cmp.Or(d.Listen, daemon.DefaultListen))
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
		d.Logger.Warn("serving plain HTTP beyond this machine; credentials travel unencrypted", "address", &address)
	}
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	d.url = "http://" + address.String()
	return listener, nil
}

func (d *deployment) runWorker(ctx context.Context, worker workers.Config, earlier Env) (err error) {
	if worker.Dialer.Secret, err = d.Scheduler.Enrol(ctx, firstName); err != nil {
		return err
	} else if worker.ServerURLs == nil {
		worker.ServerURLs, worker.Dialer.Transport = []string{d.url}, &http.Transport{}
	}
	if _, err := os.Stat(d.layout.Data); err != nil {
		fmt.Fprintln(d.out, "Unpacking the base image (once for this data directory)...")
	}
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var welcome sync.WaitGroup
	worker.Ready = func(func() bool) {
		welcome.Go(func() {
			if err := d.welcome(working, earlier); err != nil {
				stop(err)
			}
		})
	}
	err = workers.Run(working, worker)
	welcome.Wait()
	_ = os.Remove(d.announcement())
	if ctx.Err() != nil {
		return nil // asked to stop, whatever that interrupted
	}
	return cmp.Or(err, context.Cause(working))
}
