package tenants

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// The prefixes of the secrets that Bulkhead issues.
const (
	keyPrefix    = "bhk"
	tokenPrefix  = "bht"
	signInPrefix = "bhs"
	glassPrefix  = "bhg"
)

// A change on this server applies at once. If the wake-up for one made on another is lost, it is seen within
// cacheLifetime, and by a stream within recheckInterval more: under a second.
const (
	cacheLifetime   = 500 * time.Millisecond
	recheckInterval = 200 * time.Millisecond
)

// Credential is what a request presents.
type Credential struct {
	Token string
	// Tenant is the ID or name of the tenant to act in, if one was given.
	Tenant string
}

func unauthenticated(format string, args ...any) error {
	return problem.New(sdk.CodeUnauthenticated, format, args...)
}

func checkExpiry(what string, expiresAt time.Time) error {
	if !time.Now().Before(expiresAt) {
		return unauthenticated("the %s expired at %s", what, expiresAt.UTC().Format(time.RFC3339))
	}
	return nil
}

// Authenticate says who holds a credential. The caller may turn out to have no
// rights at all; Require says so then.
func (s *Service) Authenticate(ctx context.Context, credential Credential) (*Caller, error) {
	key := cacheKey{sha256.Sum256([]byte(credential.Token)), credential.Tenant}
	caller, loaded := s.callers.get(key)
	if caller != nil {
		return caller, nil
	}
	var err error
	switch prefix, _, _ := strings.Cut(credential.Token, "_"); prefix {
	case keyPrefix:
		caller, err = s.authenticateKey(ctx, credential)
	case tokenPrefix:
		caller, err = store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*Caller, error) {
			return s.authenticateToken(tx, credential)
		})
	case signInPrefix:
		caller, err = s.authenticateSignIn(ctx, ids.Hash(credential.Token), credential.Tenant)
	case glassPrefix:
		caller, err = s.authenticateGlass(ctx, credential)
	default:
		caller, err = s.authenticateJWT(ctx, credential)
	}
	if err != nil {
		return nil, err
	}
	s.callers.put(key, caller, loaded)
	return caller, nil
}

// enter completes a caller who has been identified in the tenant of tx.
func (c *Caller) enter(tx *store.Tx, named string) error {
	home, err := store.Get[tenant](tx, store.ByID(tx.TenantID()))
	if err != nil {
		return err
	}
	c.TenantID = home.ID
	if c.Tenants == nil {
		c.Tenants = []sdk.TenantName{{ID: home.ID, Name: home.Name}}
	}
	switch {
	case named != "" && named != home.ID && named != home.Name:
		c.refusal = forbidden("the credential belongs to another tenant than %.100q", named)
	case c.refusal == nil:
		c.refusal = home.requireActive()
	}
	if c.refusal == nil {
		if c.refusal, err = identityLatch(tx, c.ID); err != nil {
			return err
		}
	}
	if c.refusal != nil {
		c.Actions = nil
		return nil //nolint:nilerr // the caller is known, and Require gives the refusal
	}
	holder, budget := Holder{IdentityID: c.ID}, sdk.Quota{}
	if c.token != nil {
		holder, budget = c.token.Holder, c.token.Budget
	}
	c.quotas, err = home.quotasFor(tx, holder, budget)
	return err
}

// Watch returns a context that ends, with the reason as its cause, once the
// credential stops working or loses an action. It is how streams die with it.
func (s *Service) Watch(ctx context.Context, credential Credential, caller *Caller) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Most requests are over before the first check, and never need a goroutine.
	timer := time.AfterFunc(recheckInterval, func() {
		for ; ctx.Err() == nil; time.Sleep(recheckInterval) {
			current, err := s.Authenticate(ctx, credential)
			if err != nil {
				cancel(err)
			} else if lost, narrowed := outside(caller.Actions, current.Actions); narrowed {
				cancel(current.Require(lost))
			}
		}
	})
	return ctx, func() { timer.Stop(); cancel(nil) }
}

// accessChanged makes the next request authenticate afresh, once tx has committed.
// In the Platform scope that goes for every caller.
func (s *Service) accessChanged(tx *store.Tx) {
	tx.OnCommit(func() { s.Bus.Wake(accessTopic, tx.TenantID()) })
}

const accessTopic = "access"

type cacheKey struct {
	token  [sha256.Size]byte
	tenant string
}

type cacheEntry struct {
	caller *Caller
	// loaded is when the reading began, so a change during it counts as later.
	loaded time.Time
}

type callerCache struct {
	mu      sync.Mutex
	entries map[cacheKey]cacheEntry
	// changed holds the last change in each tenant, and under "" the last to all.
	changed map[string]time.Time
	swept   time.Time
}

// get returns the caller if it is fresh, and the time to pass to put if not.
func (c *callerCache) get(key cacheKey) (*Caller, time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	entry, ok := c.entries[key]
	if ok && now.Sub(entry.loaded) < cacheLifetime && now.Before(entry.caller.ExpiresAt) &&
		entry.loaded.After(c.changed[entry.caller.TenantID]) && entry.loaded.After(c.changed[""]) {
		return entry.caller, now
	}
	return nil, now
}

func (c *callerCache) put(key cacheKey, caller *Caller, loaded time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	const most = 100_000
	if c.entries == nil || len(c.entries) > most || time.Since(c.swept) > time.Minute {
		c.entries, c.swept = map[cacheKey]cacheEntry{}, time.Now()
	}
	// The tenant is a header, and could be as long as the caller likes.
	if len(key.tenant) < 100 {
		c.entries[key] = cacheEntry{caller, loaded}
	}
}

func (c *callerCache) invalidate(tenantID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = map[string]time.Time{}
	}
	c.changed[tenantID] = time.Now()
}
