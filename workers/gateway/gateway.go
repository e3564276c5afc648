// Package gateway is a sandbox's only way out: it answers DNS, ends TLS, decides
// each request, records the decision and only then forwards.
//
// All that comes from a sandbox is hostile. Which session a connection belongs to
// is known only from the listener that accepted it.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

// What a session may take of the worker, whatever its policy says.
const (
	maxConnections = 256
	maxRequests    = 256 // in flight, over all connections
	maxStreams     = 100 // on one HTTP/2 connection
	maxUpstreams   = 384 // idle ones included
	bodyMemory     = 16 << 20
	callMemory     = 64 << 20 // for calls to models, and their replies
	maxHolds       = 64
	heldMemory     = 32 << 20
	maxLookups     = 1000 // that are recorded

	queriesPerSecond, queryBurst    = 500, 1000
	acceptsPerSecond, acceptBurst   = 1000, 1000
	leavesPerSecond, leafBurst      = 20, 100
	asksPerSecond, askBurst         = 20, 100
	refusalsPerSecond, refusalBurst = 50, 100

	handshakeTimeout = 10 * time.Second // also for a request's head
	greetingTimeout  = 3 * time.Second  // for the first byte on a port that is not the web's
	bodyTimeout      = 30 * time.Second // for a body that a rule reads
	callbackTimeout  = 30 * time.Second
	idleTimeout      = 90 * time.Second
)

// Config is what the operator has set.
type Config struct {
	Guard *addrguard.Guard
	// Proxy is an optional corporate proxy, http or https, with any user and password.
	Proxy *url.URL
	// NoProxy lists the hosts that are dialled directly, each with its subdomains.
	NoProxy []string
	Log     *slog.Logger
}

// SessionConfig connects a session to its sandbox and to the worker. Close waits
// for the functions, so none of them may wait for Close.
type SessionConfig struct {
	// Names were looked up before this gateway, in the sandbox that was restored.
	Names                       []string
	TenantID, TaskID, SessionID string
	// TCP's connections have their original destination as LocalAddr.
	TCP net.Listener
	DNS net.PacketConn
	// StandIn, if it is set, takes the place of the operator's guard and proxy.
	StandIn *addrguard.Guard
	// Spent is this session's own count so far.
	Spent Spent
	// Record must succeed before any byte of a request leaves. Apply calls it too,
	// so it must not wait for Apply.
	Record func(event Event, durable bool) error
	// Authority returns a short-lived intermediate of the tenant.
	Authority func(ctx context.Context) (certDER, keyDER []byte, err error)
	// Credential returns a secret's current value. It is called for every use.
	Credential func(ctx context.Context, name string) (wire.Credential, error)
	// Mark returns once the marks are durable and applied to all of the task's
	// sessions. It may be given marks that the task has already.
	Mark func(ctx context.Context, marks []string) error
	// Hold asks people, and waits that long for them.
	Hold func(ctx context.Context, held judged.Held, wait time.Duration) (wire.Ruling, error)
	// Released is told what came of a request that Hold released. It must not wait.
	Released func(approvalID, result string)
}

// Rules are all that a session's requests are decided by.
type Rules struct {
	Stack   policy.Stack
	Task    policy.Task
	Secrets []Secret
	Decoys  []Decoy
	// Exceptions are the lines of requests that no rule allows, and that people have granted.
	Exceptions []string
	// Withdrawn are the approvals that no longer cover what they released.
	Withdrawn []string
	// SpentElsewhere is by the task's sessions that are not open on this Gateway.
	SpentElsewhere Spent
}

// Gateway serves all of a worker's sandboxes.
type Gateway struct {
	config Config

	mu      sync.Mutex
	tasks   map[taskKey]*task
	tenants map[string]*certificates
}

type taskKey struct{ tenantID, taskID string }

// New returns a gateway with no sessions.
func New(config Config) *Gateway {
	config.Guard = cmp.Or(config.Guard, &addrguard.Guard{})
	config.Log = cmp.Or(config.Log, slog.Default())
	return &Gateway{config: config, tasks: map[taskKey]*task{}, tenants: map[string]*certificates{}}
}

// join gives a session what it shares with the others of its task and tenant.
func (g *Gateway) join(s *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := taskKey{s.config.TenantID, s.config.TaskID}
	if g.tasks[key] == nil {
		g.tasks[key] = newTask()
	}
	if g.tenants[key.tenantID] == nil {
		g.tenants[key.tenantID] = newCertificates()
	}
	s.account = g.tasks[key].join(s.config.SessionID, s.config.Spent)
	s.certificates = g.tenants[key.tenantID]
	s.certificates.sessions++
}

func (g *Gateway) leave(s *Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if last := s.account.leave(); last {
		delete(g.tasks, taskKey{s.config.TenantID, s.config.TaskID})
	}
	s.certificates.sessions--
	// An intermediate is kept for the tenant's next session for as long as it is fresh.
	for tenantID, c := range g.tenants {
		if c.sessions == 0 && !c.current.Load().fresh() {
			delete(g.tenants, tenantID)
		}
	}
}
