package daemon

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/assurance"
	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/internal/scratch"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Server is the control plane: its services, its doors and its background jobs.
type Server struct {
	*server.Server
	options Options
	db      *store.DB
	redis   *transient.Redis
	// inner is the front door for assurance runs, which need neither a certificate nor a route to public_url.
	inner net.Listener
	// stopRuns interrupts the assurance runs and builds, and waits for them.
	stopRuns func()
}

// Setting is what differs between `bulkhead dev` and `bulkhead server`.
type Setting struct {
	// URL is where it is served, unless public_url says otherwise.
	URL          string
	DefaultTiers []string
	// LinkDomain applies unless ports.domain says otherwise.
	LinkDomain string
	// BuiltIn, if it is set, adds an issuer to the operator's.
	BuiltIn func(publicURL string, master seal.Ring) tenants.PlatformIssuer
}

// OpenServer migrates the database, and starts nothing.
func OpenServer(ctx context.Context, o Options, setting Setting) (_ *Server, err error) {
	s := &Server{options: o}
	var master seal.Ring
	if s.db, master, err = o.openDatabase(ctx); err != nil {
		return nil, err
	}
	if s.inner, err = net.Listen("tcp", "127.0.0.1:0"); err == nil {
		err = s.wire(master, setting)
	}
	if err == nil {
		err = s.Scheduler.EnsureDefaultPool(ctx, setting.DefaultTiers)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close comes last.
func (s *Server) Close() {
	if s.inner != nil {
		_ = s.inner.Close()
	}
	_ = s.db.Close()
}

func (s *Server) wire(master seal.Ring, setting Setting) error {
	o := s.options
	guard, errGuard := o.Gateway.Guard()
	stored, errBlobs := o.OpenBlobs()
	roots, errRoots := config.Roots("trust", o.Trust)
	puller, errPuller := o.Registry(guard)
	own, err := sdk.New("http://"+s.inner.Addr().String(), "")
	if err := cmp.Or(errGuard, errBlobs, errRoots, errPuller, err); err != nil {
		return err
	}
	settings := tenants.Config{
		DB: s.db, Log: o.Logger, MasterKey: master, URL: cmp.Or(strings.TrimSuffix(o.PublicURL, "/"), setting.URL), Guard: guard, PlatformIssuers: slices.Clone(o.Operators),
		KeyLifetime: o.IssuerKeyLifetime, UsagePeriod: o.UsagePeriod, BlobDir: o.serverPath("blobs"), Blobs: stored, Retention: o.Evidence.Retention,
		RequestsPerMinute: o.Limits.RequestsPerMinute,
	}
	if setting.BuiltIn != nil {
		settings.PlatformIssuers = append(settings.PlatformIssuers, setting.BuiltIn(settings.URL, master))
	}
	if o.Redis != "" {
		if s.redis, err = transient.NewRedis(o.Redis, roots, o.Logger); err != nil {
			return err
		}
		settings.Bus, settings.Limiter = &s.redis.Bus, s.redis
	}
	identity := tenants.New(settings)
	placement := scheduler.New(identity, o.Worker.Lease)
	below := &sessions.Service{DB: s.db, Scheduler: placement, Tenants: identity, Evidence: identity.Evidence, Log: o.Logger, ResultRetention: o.ResultRetention}
	below.LinkDomain = cmp.Or(o.Ports.Domain, setting.LinkDomain)
	below.Templates = &templates.Service{
		Service: identity, Scheduler: placement, Registry: puller, Scratch: scratch.Dir(o.serverPath("scratch")), MaxImageBytes: o.Images.MaxMiB << 20,
	}
	below.Approvals = &approvals.Service{Tenants: identity, Footing: below.Footing}
	identity.RulesChanged, identity.Pass = below.RulesChanged, below.Approvals.Pass
	auditing := audit.New(audit.Config{Tenants: identity, Sessions: below, MinRetention: o.Evidence.MinRetention})
	s.Server = server.New(server.Services{
		Tenants: identity, Scheduler: placement, Sessions: below, Builds: builds.New(below), Audit: auditing, Log: o.Logger, Limits: o.Limits,
		Assurance: assurance.New(probes.Services{Tenants: identity, Sessions: below, Audit: auditing, API: own}),
	})
	return nil
}

// startJobs runs them until serving ends, except for assurance runs and builds, which end with ctx while their sessions can still be reached.
func (s *Server) startJobs(ctx, serving context.Context, running *sync.WaitGroup) {
	jobs := []func(context.Context){s.Sessions.Run, s.Sessions.Approvals.Run, s.Sessions.Templates.Run, s.Tenants.Run, s.Tenants.Evidence.Run, s.Audit.Run, s.E2B.Run}
	if s.redis != nil {
		jobs = append(jobs, s.redis.Run)
	}
	for _, job := range jobs {
		running.Go(func() { job(serving) })
	}
	ctx, cancel := context.WithCancel(ctx)
	var runs sync.WaitGroup
	runs.Go(func() { s.Assurance.Run(ctx) })
	runs.Go(func() { s.Builds.Run(ctx) })
	s.stopRuns = func() { cancel(); runs.Wait() }
}
