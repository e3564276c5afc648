package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
)

const (
	maxLeaves  = 1024
	renewPause = 5 * time.Second
)

// certificates are one tenant's.
type certificates struct {
	current  atomic.Pointer[intermediate]
	fetching *semaphore.Weighted
	sessions int // guarded by the Gateway's lock
}

type intermediate struct {
	*authority.Issuer
	renewAt atomic.Int64 // in Unix nanoseconds

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newCertificates() *certificates { return &certificates{fetching: semaphore.NewWeighted(1)} }

func (i *intermediate) fresh() bool  { return i.usable() && time.Now().UnixNano() < i.renewAt.Load() }
func (i *intermediate) usable() bool { return i != nil && time.Now().Before(i.Expires()) }

func (s *Session) leaf(ctx context.Context, host string) (*tls.Certificate, error) {
	issuer, err := s.intermediate(ctx)
	if err != nil {
		return nil, err
	}
	issuer.mu.Lock()
	leaf := issuer.leaves[host]
	issuer.mu.Unlock()
	if leaf != nil {
		return leaf, nil
	}
	if err := s.leaves.Wait(ctx); err != nil {
		return nil, err
	}
	if leaf, err = issuer.Leaf(host); err != nil {
		return nil, err
	}
	issuer.mu.Lock()
	defer issuer.mu.Unlock()
	for other := range issuer.leaves {
		if len(issuer.leaves) < maxLeaves {
			break
		}
		delete(issuer.leaves, other)
	}
	issuer.leaves[host] = leaf
	return leaf, nil
}

// intermediate renews at half of the lifetime, without holding up a handshake.
func (s *Session) intermediate(ctx context.Context) (*intermediate, error) {
	c := s.certificates
	if current := c.current.Load(); current.usable() {
		if !current.fresh() && c.fetching.TryAcquire(1) {
			current.renewAt.Store(time.Now().Add(renewPause).UnixNano())
			if !s.spawn(func() { defer c.fetching.Release(1); _ = s.fetchIntermediate(s.ctx) }) {
				c.fetching.Release(1)
			}
		}
		return current, nil
	}
	if err := c.fetching.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.fetching.Release(1)
	if !c.current.Load().usable() {
		// While the server is failing, a sandbox must not set the pace of the calls.
		if err := s.leaves.Wait(ctx); err != nil {
			return nil, err
		}
		if err := s.fetchIntermediate(ctx); err != nil {
			return nil, errors.New("the tenant's certificate authority is not available")
		}
	}
	return c.current.Load(), nil
}

func (s *Session) fetchIntermediate(ctx context.Context) error {
	return s.call(ctx, "get the tenant's intermediate", func(ctx context.Context) error {
		certDER, keyDER, err := s.config.Authority(ctx)
		if err != nil {
			return err
		}
		issuer, err := authority.NewIssuer(certDER, keyDER)
		if err != nil {
			return err
		}
		next := &intermediate{Issuer: issuer, leaves: map[string]*tls.Certificate{}}
		next.renewAt.Store(time.Now().Add(time.Until(issuer.Expires()) / 2).UnixNano())
		s.certificates.current.Store(next)
		return nil
	})
}
