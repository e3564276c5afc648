package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
)

func (o Options) startTelemetry(ctx context.Context, service string, ready func(context.Context) error) (stop func(), err error) {
	var stops []func()
	stop = func() {
		for _, stop := range stops {
			stop()
		}
	}
	for _, start := range []func() (func(), error){
		func() (func(), error) { return o.Traces.Start(ctx, service, o.Logger) },
		func() (func(), error) { return telemetry.ServeProfiles(o.DebugListen) },
		func() (func(), error) { return telemetry.ServeMetrics(o.MetricsListen, ready) },
	} {
		started, err := start()
		if err != nil {
			stop()
			return nil, err
		}
		stops = append(stops, started)
	}
	return stop, nil
}

var dependencyGauge = telemetry.NewGauge("dependency_up", "Whether this server can reach a service that it is set to use.", "service")

func (s *Server) checkBucket(ctx context.Context) (configured bool, _ error) {
	bucket, ok := s.Tenants.Blobs.(*blobs.S3)
	if !ok {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return true, bucket.Check(ctx)
}

func (s *Server) measure(ctx context.Context, report telemetry.Report) error {
	if s.redis != nil {
		report(dependencyGauge, telemetry.Flag(s.redis.Up()), "redis")
	}
	if configured, err := s.checkBucket(ctx); configured {
		report(dependencyGauge, telemetry.Flag(err == nil), "s3")
	}
	err := s.db.Ping(ctx)
	if report(dependencyGauge, telemetry.Flag(err == nil), "database"); err != nil {
		return err
	}
	return errors.Join(s.Scheduler.Measure(ctx, report), s.Sessions.Measure(ctx, report), s.Sessions.Approvals.Measure(ctx, report), s.Tenants.Evidence.Measure(ctx, report))
}

// advise names what will not work. None of it stops the server, which kills and leases depend on.
func (s *Server) advise(ctx context.Context) {
	configured, err := s.checkBucket(ctx)
	if err != nil {
		s.Log.Error("cannot use the S3 bucket, so large output and artifacts will fail", "error", err)
	} else if !configured && s.Scheduler.Peers != nil {
		s.Log.Warn("s3 is not set, so every server must have the same directory mounted", "directory", s.options.serverPath("blobs"))
	}
	if len(s.options.Operators) == 0 {
		s.Log.Warn("operators is not set, so only `bulkhead break-glass` can sign one in")
	}
}
