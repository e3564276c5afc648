package workers

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
)

const (
	serverTimeout = 15 * time.Second
	rulesRetry    = 250 * time.Millisecond
)

// egress keeps one session's gateway supplied with rules and secrets. Whenever it
// knows that its rules may be out of date, the gateway denies everything.
type egress struct {
	session *session
	wake    chan struct{}
	started sync.Once
	calls   singleflight.Group
	// running is done once the session's network has been cut.
	running sync.WaitGroup
	// used is set once a gateway has had something to record.
	used atomic.Bool

	mu      sync.Mutex
	gateway *gateway.Session
	// severed keeps the gateway closed, and spent is the count of the last one that was.
	severed bool
	spent   wire.Spent
	// spoiled is set when the gateway has been cut, and must be replaced.
	spoiled bool
	// opened is set once this gateway has had rules.
	opened bool
	// wanted is the latest revision heard of. inForce is the one being enforced, or 0
	// while all is denied or they are changing, and confirmed is the latest that ever was.
	wanted, inForce, confirmed int64
	// changed closes when one of those does.
	changed     chan struct{}
	credentials map[string]credential
	// marked holds the marks that all of the task's sessions are known to enforce.
	marked []string
	// stack is in force, for ports too. known holds the names that earlier gateways answered.
	stack policy.Stack
	ports map[*openPort]bool
	known []string
}

func newEgress(s *session) *egress {
	return &egress{session: s, wake: make(chan struct{}, 1), changed: make(chan struct{}), wanted: 1, ports: map[*openPort]bool{}}
}

func (e *egress) want(revision int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if revision > e.wanted {
		e.wanted = revision
		wake(e.wake)
	}
}

func (e *egress) call(ctx context.Context, path string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	return e.session.worker.lanes[tunnel.Control].call(ctx, path, request, reply)
}

func (e *egress) start() { e.started.Do(func() { e.running.Go(e.run) }) }

// run follows the rules until the session ends, and then cuts its network.
func (e *egress) run() {
	s := e.session
	for s.ctx.Err() == nil {
		e.mu.Lock()
		severed, spoiled := e.severed, e.spoiled
		behind := e.inForce < e.wanted
		e.mu.Unlock()
		var retry <-chan time.Time
		if spoiled {
			e.close()
			continue
		} else if severed || !s.worker.lease.held() {
			e.enforce(gateway.Rules{}, 0)
		} else if behind {
			if err := e.refresh(); err == nil {
				continue
			} else if !wire.HasCode(err, wire.CodeUnavailable) && !wire.HasCode(err, wire.CodeSessionEnded) && s.ctx.Err() == nil {
				s.worker.Log.Warn("cannot get a session's rules, so its egress is denied", "session", s.ref.SessionID, "error", err)
			}
			e.enforce(gateway.Rules{}, 0)
			retry = time.After(rulesRetry)
		}
		select {
		case <-e.wake:
		case <-retry:
		case <-s.ctx.Done():
		}
	}
	e.close()
}

// sever returns once nothing is open and nothing can be, until it is undone.
func (e *egress) sever(severed bool) {
	e.mu.Lock()
	e.severed = severed
	open := e.gateway
	e.spoiled = e.spoiled || severed && open != nil
	e.mu.Unlock()
	if severed && open != nil {
		open.Cut()
	}
	wake(e.wake)
}

func (e *egress) close() {
	if e.gateway == nil {
		return
	}
	e.gateway.Close()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spent, e.known = e.gateway.Spent(), e.gateway.Names()
	e.gateway, e.spoiled, e.opened, e.inForce, e.credentials = nil, false, false, 0, nil
}

func (e *egress) refresh() error {
	s := e.session
	// Meanwhile the old rules hold, so a server that does not answer must not be waited for long.
	ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second)
	defer cancel()
	var given wire.Rules
	if err := e.call(ctx, "/rules", s.ref, &given); err != nil {
		return err
	}
	stack, err := compiled.Stack(given.Layers)
	if err == nil && e.gateway == nil {
		err = e.open(given.Spent)
	}
	if err != nil {
		return err
	}
	rules := gateway.Rules{
		Stack: stack, Exceptions: given.Exceptions, Withdrawn: given.Withdrawn, SpentElsewhere: given.Elsewhere,
		Task: policy.Task{ID: s.spec.TaskID, Purpose: given.Purpose, Customer: given.Customer, Marks: given.Marks},
	}
	for _, secret := range given.Secrets {
		rules.Secrets = append(rules.Secrets, gateway.Secret(secret))
	}
	rules.Decoys = given.Decoys
	e.enforce(rules, given.Revision)
	return nil
}

func (e *egress) open(spent wire.Spent) error {
	s := e.session
	var tcp net.Listener
	var dns net.PacketConn
	standIn, err := s.canaryGuard()
	if err == nil {
		tcp, dns, err = s.worker.runtime.Intercept(s.sandboxID())
	}
	if err != nil {
		s.worker.Log.Error("cannot open a session's gateway", "session", s.ref.SessionID, "error", err)
		s.stop(wire.End{Reason: wire.EndStartFailed, Detail: "the gateway did not start; the worker's log has the cause"})
		return err
	}
	// The server may not have heard the last of an earlier gateway's count.
	spent = spent.Max(e.spent)
	if e.known == nil && s.spec.Restore != nil {
		e.known = s.spec.Restore.Names
	}
	opened := s.worker.gateway.Open(gateway.SessionConfig{
		TenantID: s.spec.TenantID, TaskID: s.spec.TaskID, SessionID: s.ref.SessionID, TCP: tcp, DNS: dns, Spent: spent, Names: e.known,
		Record: e.record, Credential: e.credential, Authority: e.authority, Mark: e.mark, Hold: e.hold, Released: e.released, StandIn: standIn,
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.gateway, e.spoiled = opened, e.severed; e.severed {
		opened.Cut()
	}
	return nil
}

// enforce returns once nothing that the rules forbid is open.
func (e *egress) enforce(rules gateway.Rules, revision int64) {
	if e.gateway == nil {
		return
	}
	e.mu.Lock()
	e.inForce, e.credentials, e.stack = 0, map[string]credential{}, rules.Stack
	for open := range e.ports {
		open.check(e.stack)
	}
	e.mu.Unlock()
	e.gateway.Apply(rules)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.inForce, e.confirmed = revision, max(e.confirmed, revision); revision > 0 && !e.opened {
		e.opened = true
		wake(e.session.changed)
	}
	close(e.changed)
	e.changed = make(chan struct{})
}

// await returns once ready holds, which it calls with the lock held.
func (e *egress) await(ctx context.Context, ready func() bool) error {
	for {
		e.mu.Lock()
		done, changed := ready(), e.changed
		e.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-e.session.ctx.Done():
			return context.Cause(e.session.ctx)
		}
	}
}

func (e *egress) awaitRevision(ctx context.Context, revision int64) error {
	return e.await(ctx, func() bool { return e.confirmed >= revision })
}

// isOpen reports whether there is a gateway, and it has had rules.
func (e *egress) isOpen() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.gateway != nil && !e.spoiled && e.opened
}

func (e *egress) observe() (revision int64, spent wire.Spent) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if spent = e.spent; e.gateway != nil {
		spent = e.gateway.Spent()
	}
	return e.confirmed, spent
}

// drain gives the requests in flight a moment to finish.
func (e *egress) drain(ctx context.Context) {
	e.mu.Lock()
	open := e.gateway
	e.mu.Unlock()
	for deadline := time.Now().Add(drainTime); open != nil && open.Busy() && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(5 * time.Millisecond)
	}
}

func (e *egress) names() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.gateway == nil {
		return e.known
	}
	return e.gateway.Names()
}
