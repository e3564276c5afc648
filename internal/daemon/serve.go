package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
)

// DefaultListen is used if no address is configured.
const DefaultListen = "127.0.0.1:7700"

// handOver is how long a stopping server stays for workers to open their tunnels elsewhere.
const handOver = time.Second

// RunServer serves until ctx ends, and then finishes the requests that it has. It ends no session.
func RunServer(ctx context.Context, o Options) error {
	if err := o.Gateway.RequireNamedTenants(); err != nil {
		return err
	}
	release, err := o.Claim("server")
	if err != nil {
		return err
	}
	defer release()
	listener, err := net.Listen("tcp", cmp.Or(o.Listen, DefaultListen))
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	defer listener.Close()
	url := "http://" + listener.Addr().String()
	if o.TLS.Cert != "" {
		certificate := &renewable{files: o.TLS, log: o.Logger}
		if _, err := certificate.get(nil); err != nil {
			return err
		}
		url, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate.get})
	} else if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		o.Logger.Warn("serving plain HTTP beyond this machine; set tls, or end TLS in front of it")
	}
	s, err := OpenServer(ctx, o, Setting{URL: url, DefaultTiers: scheduler.OrdinaryTiers})
	if err != nil {
		return err
	}
	defer s.Close()
	stop, err := s.Start(ctx, listener)
	if err != nil {
		return err
	}
	s.advise(ctx)
	o.Logger.Info("serving", "url", url)
	<-ctx.Done()
	o.Logger.Info("stopping")
	stop(o.ShutdownTimeout)
	return nil
}

// Start serves until stop is called, whose grace is for the requests that are under way.
func (s *Server) Start(ctx context.Context, listener net.Listener) (stop func(grace time.Duration), _ error) {
	peerListener, err := s.listenForPeers()
	if err != nil {
		return nil, err
	}
	stopTelemetry, err := s.options.startTelemetry(ctx, "bulkhead-server", s.Ready)
	if err != nil {
		return nil, err
	}
	telemetry.Measure(s.Log, s.measure)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	web := s.HTTP(serving)
	peers := &http.Server{Handler: s.Scheduler.PeerRoutes(), ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn)}
	running.Go(func() { _ = web.Serve(listener) })
	running.Go(func() { _ = web.Serve(s.inner) })
	if peerListener != nil {
		running.Go(func() { _ = peers.Serve(peerListener) })
	}
	s.startJobs(ctx, serving, &running)

	return func(grace time.Duration) {
		defer stopTelemetry()
		s.Stopping.Store(true)
		s.stopRuns()
		patience, cancel := context.WithTimeout(serving, grace)
		defer cancel()
		var draining sync.WaitGroup
		draining.Go(func() { _ = web.Shutdown(patience) })
		if peerListener != nil && grace > 0 {
			s.Scheduler.Leave(patience)
			time.Sleep(min(handOver, grace))
			_ = peers.Shutdown(patience)
		}
		draining.Wait()
		stopServing()
		_, _ = web.Close(), peers.Close()
		running.Wait()
	}, nil
}

func (s *Server) listenForPeers() (net.Listener, error) {
	settings := s.options.Peers
	if settings.Listen == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", settings.Listen)
	if err != nil {
		return nil, fmt.Errorf("peers.listen: %w", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	address, err := settings.Address(port)
	if err == nil {
		s.Scheduler.Peers, err = scheduler.NewPeers(address, s.Tenants.MasterKey)
	}
	if err != nil {
		return nil, cmp.Or(err, listener.Close())
	}
	return tls.NewListener(listener, s.Scheduler.Peers.TLS), nil
}
