package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

// Session is one sandbox's gateway.
type Session struct {
	config       SessionConfig
	log          *slog.Logger
	gateway      *Gateway
	account      *account
	certificates *certificates
	upstreams    upstreams
	names        names.Table
	// ctx ends with Close.
	ctx            context.Context
	cancel         context.CancelFunc
	work           sync.WaitGroup
	cutter, closer sync.Once

	connections, requests, bodies, calls, holds, heldBodies *semaphore.Weighted
	queries, accepts, leaves, refusals, asks                *rate.Limiter
	lookups, unrecorded                                     atomic.Int64
	// recordLatest is for Close, so that a flood which lasts to the end is counted too.
	recordLatest atomic.Pointer[func()]
	// parsing lets one body at a time take the many times its size that parsed JSON does.
	parsing sync.Mutex
	// applying orders the calls of Apply.
	applying sync.Mutex
	// rules is replaced, never changed, and only under mu.
	rules atomic.Pointer[Rules]

	mu      sync.Mutex
	flows   map[*flow]struct{}
	sockets map[*socket]struct{}
	// settled are the marks for which Mark has succeeded.
	settled []string
}

// Open serves a sandbox until Close. It denies everything until the first Apply.
func (g *Gateway) Open(config SessionConfig) *Session {
	s := &Session{
		config: config, gateway: g, log: g.config.Log.With("session", config.SessionID),
		connections: semaphore.NewWeighted(maxConnections), requests: semaphore.NewWeighted(maxRequests),
		bodies: semaphore.NewWeighted(bodyMemory), holds: semaphore.NewWeighted(maxHolds), heldBodies: semaphore.NewWeighted(heldMemory),
		calls:   semaphore.NewWeighted(callMemory),
		asks:    rate.NewLimiter(asksPerSecond, askBurst),
		queries: rate.NewLimiter(queriesPerSecond, queryBurst), accepts: rate.NewLimiter(acceptsPerSecond, acceptBurst),
		leaves: rate.NewLimiter(leavesPerSecond, leafBurst), refusals: rate.NewLimiter(refusalsPerSecond, refusalBurst),
		flows: map[*flow]struct{}{}, sockets: map[*socket]struct{}{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.upstreams.session, s.upstreams.guard = s, cmp.Or(config.StandIn, g.config.Guard).For(config.TenantID)
	s.rules.Store(&Rules{})
	for _, name := range config.Names {
		s.names.Add(name)
	}
	g.join(s)
	s.spawn(s.acceptAll)
	s.spawn(s.answerAll)
	return s
}

// Spent returns this session's own count.
func (s *Session) Spent() Spent { return s.account.own() }

// Names returns those that the sandbox has looked up lately.
func (s *Session) Names() []string { return s.names.All() }

// Busy reports whether a request is in flight. Streams that could last for ever do not count.
func (s *Session) Busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.flows {
		if f.request.Channel == policy.ChannelHTTP {
			return true
		}
	}
	return false
}

// Cut resets every connection and refuses new ones, for good. It waits for nothing else.
func (s *Session) Cut() {
	s.cutter.Do(func() {
		s.mu.Lock()
		s.cancel()
		sockets := s.sockets
		s.sockets = nil
		s.mu.Unlock()
		for socket := range sockets {
			socket.reset()
		}
		if err := errors.Join(s.config.TCP.Close(), s.config.DNS.Close()); err != nil {
			s.log.Warn("close the gateway's listeners", "error", err)
		}
	})
}

// Close cuts, and returns when the last Record call is done.
func (s *Session) Close() {
	s.Cut()
	s.closer.Do(func() {
		s.work.Wait()
		if s.unrecorded.Load() > 0 {
			(*s.recordLatest.Load())()
		}
		s.gateway.leave(s)
	})
}

// enter begins work that Close waits for, unless it has been called.
func (s *Session) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.work.Add(1)
	return true
}

func (s *Session) spawn(work func()) bool {
	if !s.enter() {
		return false
	}
	go func() {
		defer s.work.Done()
		_ = s.contain(func() error { work(); return nil })
	}()
	return true
}

var errPanic = errors.New("the gateway failed; the worker's log has the cause")

// contain makes an error of a panic, since the process serves every tenant.
func (s *Session) contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("panic in the gateway", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = errPanic
		}
	}()
	return work()
}

// call runs one of the worker's functions. Its error is for the operator, not the sandbox.
func (s *Session) call(ctx context.Context, what string, work func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, callbackTimeout)
	defer cancel()
	err := s.contain(func() error { return work(limited) })
	if err != nil && ctx.Err() == nil {
		s.log.Warn(what, "error", err)
	}
	return err
}

// again reports, after a pause, whether to retry a listener that has failed.
func (s *Session) again(err error) bool {
	if s.ctx.Err() != nil {
		return false
	}
	s.log.Warn("the gateway's listener failed", "error", err)
	select {
	case <-s.ctx.Done():
		return false
	case <-time.After(time.Second):
		return true
	}
}
