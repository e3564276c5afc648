// Package warm boots sandboxes ahead of the sessions that will want them.
//
// A warm sandbox belongs to one tenant and one shape. It leaves the pool once,
// for a session or to be destroyed, and nothing ever enters the pool but a new boot.
package warm

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

// shapesPerSandbox bounds the shapes that are remembered, for each sandbox that may be kept.
const shapesPerSandbox = 4

// Config connects a Pool to its worker.
type Config struct {
	// Most bounds the sandboxes of all shapes together. With 0 there is no pool.
	Most    int
	Runtime *sandbox.Runtime
	Images  *images.Store
	Log     *slog.Logger
	// Open is false while the worker takes no sessions, and Busy true while it has more urgent work.
	Open, Busy func() bool
}

// Pool is one worker's warm sandboxes.
type Pool struct {
	Config
	wake     chan struct{}
	working  sync.WaitGroup
	stopping atomic.Bool

	mu     sync.Mutex
	shapes map[key]*shape
}

// key adds to a shape what only the worker knows of it.
type key struct{ shape, image, trust string }

type shape struct {
	demand
	key key
	// spec holds its image once the shape is proven, so that the cache keeps it.
	spec    sandbox.Spec
	isBase  bool
	ready   []*Sandbox
	booting int
}

func (s *shape) size() int { return len(s.ready) + s.booting }

// New returns an empty pool.
func New(config Config) *Pool {
	return &Pool{Config: config, wake: make(chan struct{}, 1), shapes: map[key]*shape{}}
}

func keyOf(wanted wire.Shape, spec sandbox.Spec) key {
	return key{wanted.Key(), spec.Image.Digest, ids.Hash(string(spec.Trust))}
}

// Claim returns a sandbox that is as Create would make it from spec, or nil. Its
// trace goes to record and ended from then on, and the caller must destroy it.
func (p *Pool) Claim(wanted wire.Shape, spec sandbox.Spec, record func(wire.Record), ended func()) *Sandbox {
	for {
		box := p.pop(keyOf(wanted, spec))
		if box == nil || (box.CheckIdle() == nil && box.handOver(record, ended)) {
			return box
		}
		p.discard(box)
	}
}

func (p *Pool) pop(k key) (box *Sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.shapes[k]; s != nil && len(s.ready) > 0 {
		box, s.ready = s.ready[0], s.ready[1:]
	}
	return box
}

func (p *Pool) discard(boxes ...*Sandbox) {
	for _, box := range boxes {
		p.working.Go(func() { p.destroy(box) })
	}
}

// Note counts a sandbox that a session has got, warm or cold, as demand for more.
func (p *Pool) Note(wanted wire.Shape, spec sandbox.Spec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Most == 0 || p.stopping.Load() {
		return
	}
	k := keyOf(wanted, spec)
	s := p.shapes[k]
	if s == nil {
		if len(p.shapes) >= shapesPerSandbox*p.Most {
			p.forgetLocked(leastMissed(slices.Collect(maps.Values(p.shapes))))
		}
		s = &shape{key: k, isBase: wanted.ImageID == "", demand: demand{proven: wanted.ImageID == ""}, spec: sandbox.Spec{
			Name:   sandbox.Name{TenantID: spec.TenantID},
			Limits: spec.Limits, Root: spec.Root, Writable: spec.Writable, Trust: spec.Trust,
		}}
		p.shapes[k] = s
	}
	if s.note(time.Now(), p.Most); s.proven && s.spec.Image == nil {
		s.spec.Image = p.Images.Hold(*spec.Image)
	}
	p.Wake()
}

func (p *Pool) forgetLocked(s *shape) {
	delete(p.shapes, s.key)
	ready := s.ready
	s.ready = nil
	p.working.Go(func() {
		for _, box := range ready {
			p.destroy(box)
		}
		s.spec.Image.Release()
	})
}

// Forget removes all that is kept for some tenants.
func (p *Pool) Forget(tenantIDs []string) {
	p.forgetIf(func(s *shape) bool { return slices.Contains(tenantIDs, s.spec.TenantID) })
}

// ForgetAll empties the pool, which only new sessions fill again.
func (p *Pool) ForgetAll() {
	p.forgetIf(func(*shape) bool { return true })
}

// ForgetImages lets go of every image but base, and reports whether it held any.
func (p *Pool) ForgetImages() bool {
	return p.forgetIf(func(s *shape) bool { return !s.isBase && s.proven })
}

func (p *Pool) forgetIf(unwanted func(*shape) bool) (found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shapes {
		if unwanted(s) {
			p.forgetLocked(s)
			found = true
		}
	}
	return found
}

// Counts lists the shapes that have a sandbox ready.
func (p *Pool) Counts() (counts []wire.Warm) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shapes {
		if len(s.ready) > 0 {
			counts = append(counts, wire.Warm{TenantID: s.spec.TenantID, Shape: s.key.shape, Ready: len(s.ready)})
		}
	}
	return counts
}

// Wake has the pool look at Open and at its demand again.
func (p *Pool) Wake() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}
