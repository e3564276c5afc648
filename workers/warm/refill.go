package warm

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"
)

const (
	// settle leaves the processors to a new session's first command, before its sandbox is replaced.
	settle = 50 * time.Millisecond
	// reviewInterval is how late a fall in demand may be noticed.
	reviewInterval = 10 * time.Second
)

// Run keeps the pool at its demand until ctx ends, and then removes its sandboxes.
func (p *Pool) Run(ctx context.Context) {
	boots := make(chan struct{}, max(runtime.NumCPU()/4, 1))
	for ctx.Err() == nil {
		review := reviewInterval
		p.trim(time.Now())
		for len(boots) < cap(boots) {
			if p.Busy() {
				review = 0
				break
			} else if !p.startBoot(ctx, boots) {
				break
			}
		}
		select {
		case <-p.wake:
		case <-time.After(review):
		case <-ctx.Done():
		}
		time.Sleep(settle)
	}
	p.stopping.Store(true)
	p.trim(time.Now())
	p.working.Wait()
}

// trim removes what has died, and what is no longer wanted.
func (p *Pool) trim(now time.Time) {
	closed := p.stopping.Load() || !p.Open()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shapes {
		if closed || s.expired(now) {
			p.forgetLocked(s)
			continue
		}
		var kept []*Sandbox
		for _, box := range s.ready {
			if box.isSpoiled() || len(kept) == s.wants(now) {
				p.discard(box)
			} else {
				kept = append(kept, box)
			}
		}
		s.ready = kept
	}
}

func (p *Pool) startBoot(ctx context.Context, boots chan struct{}) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	grow, shrink := plan(slices.Collect(maps.Values(p.shapes)), p.Most, time.Now())
	if grow == nil {
		return false
	} else if shrink != nil {
		p.discard(shrink.ready[0])
		shrink.ready = shrink.ready[1:]
	}
	grow.booting++
	boots <- struct{}{}
	// The shape may be forgotten meanwhile, and let go of its image.
	spec := grow.spec
	spec.Image = p.Images.Hold(*spec.Image)
	p.working.Go(func() {
		defer spec.Image.Release()
		box, err := p.boot(ctx, spec)
		if err != nil && ctx.Err() == nil {
			p.Log.Warn("a warm sandbox did not start", "tenant", spec.TenantID, "error", err)
		}
		if !p.add(grow, box, err == nil) {
			p.destroy(box)
		}
		<-boots
		p.Wake()
	})
	return true
}

// add forgets a shape that does not boot, so that it is tried again only when sessions ask.
func (p *Pool) add(s *shape, box *Sandbox, booted bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.booting--; p.shapes[s.key] != s {
		return false
	} else if !booted {
		p.forgetLocked(s)
		return false
	}
	s.ready = append(s.ready, box)
	return true
}
