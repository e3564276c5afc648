package warm

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

const (
	idPrefix = "sbx"
	// maxEarly is far more than a boot leaves in the trace. A sandbox that goes past it is not idle.
	maxEarly = 64
)

// IsID tells a warm sandbox's ID from that of one which is named after its session.
func IsID(id string) bool { return strings.HasPrefix(id, idPrefix+"_") }

// Sandbox has run nothing but the guest agent. It has no gateway, so no way out.
type Sandbox struct {
	*sandbox.Sandbox
	Trace *trace.Sink
	name  sandbox.Name

	mu sync.Mutex
	// early is what the kernel saw before the claim, and spoiled is set if that is not all of it.
	early   []wire.Record
	spoiled bool
	record  func(wire.Record)
	ended   func()
}

// boot returns something to destroy even if it fails.
func (p *Pool) boot(ctx context.Context, spec sandbox.Spec) (_ *Sandbox, err error) {
	ctx, cancel := context.WithTimeout(ctx, wire.StartTimeout)
	defer cancel()
	spec.ID = ids.New(idPrefix)
	box := &Sandbox{name: spec.Name, ended: p.Wake}
	box.Trace, err = trace.Listen(trace.Config{Socket: p.Runtime.TraceSocket(spec.ID), Root: spec.Root, Record: box.take, Ended: box.traceEnded})
	if err == nil {
		box.Sandbox, err = p.Runtime.Create(ctx, spec)
	}
	return box, err
}

func (s *Sandbox) take(record wire.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record != nil {
		s.record(record)
	} else if s.spoiled = s.spoiled || len(s.early) == maxEarly; !s.spoiled {
		s.early = append(s.early, record)
	}
}

func (s *Sandbox) traceEnded() {
	s.mu.Lock()
	s.spoiled = true
	ended := s.ended
	s.mu.Unlock()
	ended()
}

func (s *Sandbox) isSpoiled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spoiled
}

// handOver gives the whole trace, from the boot on, to a session. It fails if some is missing.
func (s *Sandbox) handOver(record func(wire.Record), ended func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spoiled {
		return false
	}
	for _, early := range s.early {
		record(early)
	}
	s.early, s.record, s.ended = nil, record, ended
	return true
}

// destroy gives up only when the pool is stopping. The next start sweeps what is left.
func (p *Pool) destroy(box *Sandbox) {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 30*time.Second) {
		err := p.Runtime.Destroy(context.Background(), box.name)
		if err == nil {
			break
		}
		if p.Log.Warn("cannot remove a warm sandbox yet", "sandbox", box.name.ID, "error", err); p.stopping.Load() {
			break
		}
		time.Sleep(pause)
	}
	if box.Sandbox != nil {
		box.Agent.Close()
	}
	box.Trace.Close()
}

// Sweep removes the warm sandboxes of an earlier worker process, but for those that sessions hold.
// None is kept for a later claim: its trace has a gap, and a session may have been about to use it.
func (p *Pool) Sweep(ctx context.Context, held map[string]bool) {
	for _, id := range p.Runtime.IDs() {
		if IsID(id) && !held[id] {
			p.working.Go(func() { p.destroy(&Sandbox{name: sandbox.Name{TenantID: p.Runtime.TenantOf(ctx, id), ID: id}}) })
		}
	}
}
