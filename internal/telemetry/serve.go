package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Logs says how a daemon logs.
type Logs struct {
	// Format is json or text.
	Format string     `yaml:"format"`
	Level  slog.Level `yaml:"level"`
}

// Open returns a logger on standard error.
func (l Logs) Open() *slog.Logger {
	options := &slog.HandlerOptions{Level: l.Level}
	if l.Format == "text" {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}

// Health adds /healthz, which says that the process serves, and /readyz, which says that it should be sent work.
func Health(mux *http.ServeMux, ready func(context.Context) error) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			w.WriteHeader(http.StatusNoContent)
		}
	})
}

// ServeMetrics serves /metrics and Health, if an address is configured.
func ServeMetrics(address string, ready func(context.Context) error) (stop func(), _ error) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 2}))
	Health(mux, ready)
	return serve("metrics_listen", address, mux, false)
}

// ServeProfiles serves Go's profiles, if an address is configured. They have no
// authentication, so it must be on loopback.
func ServeProfiles(address string) (stop func(), _ error) {
	// Go keeps a record of each stack and size that it has sampled, for good.
	if address == "" {
		runtime.MemProfileRate = 0
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	return serve("debug_listen", address, mux, true)
}

func serve(key, address string, handler http.Handler, loopback bool) (stop func(), _ error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	if loopback && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		_ = listener.Close()
		return nil, fmt.Errorf("%s: %s is not a loopback address", key, address)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	return func() { _ = server.Close() }, nil
}
