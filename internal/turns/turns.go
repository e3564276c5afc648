// Package turns bounds how much of one kind of work goes on at once for each key, such as a tenant.
package turns

import (
	"context"
	"sync"
)

// ByKey is ready to use. It keeps nothing of a key that nobody holds or awaits.
type ByKey struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	taken chan struct{}
	users int
}

// Take waits until fewer than width hold the key. done can be called more than once.
func (b *ByKey) Take(ctx context.Context, key string, width int) (done func(), _ error) {
	b.mu.Lock()
	if b.lines == nil {
		b.lines = map[string]*line{}
	}
	if b.lines[key] == nil {
		b.lines[key] = &line{taken: make(chan struct{}, width)}
	}
	l := b.lines[key]
	l.users++
	b.mu.Unlock()
	leave := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(b.lines, key)
		}
	}
	select {
	case l.taken <- struct{}{}:
		return sync.OnceFunc(func() { <-l.taken; leave() }), nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}
