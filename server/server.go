// Package server is the front door: REST, streams, the sign-in pages, links to ports
// and the workers' tunnels. It holds no business rules.
//
// net/http owns the port, because streams need flushing, hijacking and to learn
// of disconnects. Bounded REST calls cross a bridge into Fiber. Both sides share
// one authentication and one OpenAPI document.
package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humafiber"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-sandbox/bulkhead/assurance"
	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
	"github.com/bulkhead-sandbox/bulkhead/server/mcp"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/ui"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Services are what the doors lead to.
type Services struct {
	Tenants   *tenants.Service
	Sessions  *sessions.Service
	Builds    *builds.Service
	Assurance *assurance.Service
	Audit     *audit.Service
	Scheduler *scheduler.Scheduler
	Log       *slog.Logger
	Limits    door.Limits
}

// Server is an http.Handler for the whole API.
type Server struct {
	Services
	// Stopping makes it unready, and keeps workers from opening tunnels.
	Stopping atomic.Bool
	// E2B is the door for E2B's clients.
	E2B  *e2b.Door
	door *door.Door
	mux  *http.ServeMux
	// rest registers on Fiber, and streams on the mux.
	rest, streams huma.API
	// rawBodies holds the patterns of the routes that read their body as a stream.
	rawBodies map[string]bool
	database  lastPing
}

// New returns the server.
func New(services Services) *Server {
	s := &Server{Services: services, mux: http.NewServeMux(), rawBodies: map[string]bool{}}
	s.door = &door.Door{Tenants: s.Tenants, Audit: s.Audit, Log: s.Log, Throttle: door.NewThrottle(s.Limits)}
	s.E2B = e2b.New(s.door, s.Builds, s.proxyToPort)
	app := fiber.New(fiber.Config{
		// Without Immutable, a parameter that is kept changes with the next request.
		Immutable: true, CaseSensitive: true, UnescapePath: true, ErrorHandler: unrouted,
	})
	app.Use(restoreContext)
	config := apiConfig()
	s.rest, s.streams = humafiber.NewV2(app, config), humago.New(s.mux, config)
	s.rest.UseMiddleware(nameOperation)
	s.streams.UseMiddleware(nameOperation)

	s.sessionRoutes()
	s.processRoutes()
	s.codeRoutes()
	s.terminalRoute()
	s.fileRoutes()
	s.templateRoutes()
	s.buildRoutes()
	s.pauseRoutes()
	s.snapshotRoutes()
	s.volumeRoutes()
	s.portRoutes()
	s.taskRoutes()
	s.peopleRoutes()
	s.accountRoutes()
	s.issuerRoutes()
	s.usageRoutes()
	s.tenantRoutes()
	s.poolRoutes()
	s.eventRoutes()
	s.proofRoutes()
	s.retentionRoutes()
	s.findingRoutes()
	s.artifactRoutes()
	s.policyRoutes()
	s.limitRoutes()
	s.secretRoutes()
	s.approvalRoutes()
	s.killRoutes()
	s.runRoutes()
	s.claimRoutes()
	s.signInRoutes()
	ui.New(ui.Config{
		Tenants: s.Tenants, Sessions: s.Sessions, Builds: s.Builds, Audit: s.Audit, Assurance: s.Assurance, Scheduler: s.Scheduler, API: s, Door: s.door,
		SignIn: func(r *http.Request) string { return s.readCookie(r, signInCookie) },
	}).Register(s.mux)

	s.mux.Handle("GET /openapi.json", s.serveOpenAPI())
	telemetry.Health(s.mux, s.Ready)
	s.mux.HandleFunc("POST "+wire.JoinPath, s.serveJoin)
	s.mux.HandleFunc("GET "+tunnel.Path+"{lane}", s.serveTunnel)
	s.mux.Handle(sdk.MCPPath, named("mcp", mcp.New(s.door, s.Sessions)))
	s.blobRoutes()
	s.mux.Handle("/", bridge(app))
	return s
}

// HTTP returns an http.Server with the limits that the API documents. Streams
// and tunnels end when ctx does.
func (s *Server) HTTP(ctx context.Context) *http.Server {
	server := &http.Server{
		Handler:           s,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		// Above maxHeaders, so that a modest excess gets a problem document.
		MaxHeaderBytes: 4 * maxHeaders,
		ErrorLog:       slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	s.door.Throttle.Guard(server)
	return server
}

// fixedPath matches what is the same for everyone, and what a probe or a signed-in person's browser needs even in a flood.
var fixedPath = regexp.MustCompile(`^/(healthz|readyz|openapi\.json|assets/.*)$`)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	door.AwaitBody(w, r)
	label, under := s.linkLabel(r)
	if under || e2b.Claims(r) || !fixedPath.MatchString(r.URL.Path) {
		var leave func()
		r, leave = s.door.Throttle.Arrive(r)
		defer leave()
	}
	if under && e2b.IsHost(label) {
		named("e2b-host", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.E2B.ServeHost(w, r, label) })).ServeHTTP(w, r)
		return
	} else if under {
		if err := s.serveLink(w, r, label); err != nil {
			s.writeProblem(w, r, err)
		}
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if e2b.Claims(r) {
		named("e2b", s.E2B).ServeHTTP(w, r)
	} else if err := checkHead(r); err != nil {
		s.writeProblem(w, r, err)
	} else if strings.HasPrefix(r.URL.Path, "/v1/") {
		observe(w, r, s.serveAPI)
	} else {
		s.mux.ServeHTTP(w, r)
	}
}

// serveAPI applies what holds for every route. The body is not read until the
// caller is known, and the request ends if their credential does.
func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) {
	token, err := door.BearerToken(r)
	if err == nil {
		var leave func()
		r, leave, err = s.door.Enter(r, token, describeCall(r))
		defer leave()
	}
	if err == nil {
		err = s.admit(w, r, door.Caller(r.Context()))
	}
	if err != nil {
		s.writeProblem(w, r, err)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// describeCall says what a request is about, in case it is refused.
func describeCall(r *http.Request) audit.Call {
	call := audit.Call{Passive: r.Method == http.MethodGet && !strings.Contains(r.URL.Path, "/files") && !strings.HasSuffix(r.URL.Path, "/terminal")}
	if parts := strings.Split(r.URL.Path, "/"); len(parts) > 3 && parts[2] == "sessions" {
		call.SessionID = parts[3]
	} else if len(parts) > 3 && parts[2] == "tasks" {
		call.TaskID = parts[3]
	}
	return call
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request, caller *tenants.Caller) error {
	if err := s.door.Admit(r.Context(), caller, laneOf(r, caller)); err != nil {
		return err
	}
	if _, pattern := s.mux.Handler(r); !s.rawBodies[pattern] {
		return door.BufferJSON(w, r)
	}
	return nil
}

// laneOf sees to it that an agent's flood cannot keep its owner from ending it, or an operator from acting.
func laneOf(r *http.Request, caller *tenants.Caller) door.Lane {
	last, posted := path.Base(r.URL.Path), r.Method == http.MethodPost
	switch {
	case caller.TaskID != "":
		return door.Metered
	case posted && (last == "kill" || last == "kills"):
		return door.Kills
	case caller.Operator, r.Method == http.MethodDelete && last != "files", posted && last == "deny" && caller.Kind == sdk.KindPerson,
		strings.HasPrefix(r.URL.Path, "/v1/kills") && last != "drill":
		return door.Exempt
	default:
		return door.Metered
	}
}

// Mount serves more beside the API, such as the built-in issuer.
func (s *Server) Mount(prefix string, handler http.Handler) {
	s.mux.Handle(prefix+"/", http.StripPrefix(prefix, handler))
}
