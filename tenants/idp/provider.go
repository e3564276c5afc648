// Package idp talks to OpenID Connect issuers: discovery, signing keys, token
// verification and the code flow. It decides no roles.
package idp

import (
	"cmp"
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
)

const (
	// refetchCooldown keeps forged tokens from turning into a flood on the issuer.
	refetchCooldown = 2 * time.Second
	fetchTimeout    = 10 * time.Second
	maxDocument     = 1 << 20
)

// Provider is one issuer. go-oidc's own key set trusts a withdrawn key until it
// happens to refetch, and refetches without limit, so this one stands in for it.
type Provider struct {
	// URL must equal the issuer in the discovery document and in tokens.
	URL string
	// Location is where to discover the issuer, if not at URL.
	Location  string
	Transport http.RoundTripper
	// KeyLifetime is how long fetched keys are trusted.
	KeyLifetime time.Duration

	known atomic.Pointer[discovery]

	fetching    sync.Mutex
	lastAttempt time.Time
	lastFailure error
}

type discovery struct {
	oidc.ProviderConfig
	keys      oidc.StaticKeySet
	fetchedAt time.Time
}

// UnavailableError means that the issuer's documents could not be had.
type UnavailableError struct{ error }

// Check fetches the issuer's documents, and says what is wrong with them.
func (p *Provider) Check(ctx context.Context) error {
	_, err := p.refetch(ctx)
	return err
}

func (p *Provider) trusted() *discovery {
	if known := p.known.Load(); known != nil && time.Since(known.fetchedAt) < max(p.KeyLifetime, refetchCooldown) {
		return known
	}
	return nil
}

func (p *Provider) current(ctx context.Context) (*discovery, error) {
	if known := p.trusted(); known != nil {
		return known, nil
	}
	return p.refetch(ctx)
}

func (p *Provider) refetch(ctx context.Context) (*discovery, error) {
	p.fetching.Lock()
	defer p.fetching.Unlock()
	if time.Since(p.lastAttempt) >= refetchCooldown {
		// Others wait for this fetch, so one caller's leaving must not end it.
		fetched, err := p.fetch(context.WithoutCancel(ctx))
		if p.lastAttempt, p.lastFailure = time.Now(), err; err == nil {
			fetched.fetchedAt = p.lastAttempt
			p.known.Store(fetched)
		}
	}
	if p.lastFailure != nil {
		return nil, UnavailableError{p.lastFailure}
	}
	return p.known.Load(), nil
}

func (p *Provider) fetch(ctx context.Context) (*discovery, error) {
	found := &discovery{}
	base := strings.TrimSuffix(cmp.Or(p.Location, p.URL), "/")
	if err := p.get(ctx, base+"/.well-known/openid-configuration", "", &found.ProviderConfig); err != nil {
		return nil, err
	}
	if found.IssuerURL != p.URL {
		hint := "use that exactly"
		if strings.Contains(found.IssuerURL, "{") {
			hint = "use the issuer of one directory, not a shared endpoint"
		}
		return nil, fmt.Errorf("%q advertises the issuer %.300q; %s", p.URL, found.IssuerURL, hint)
	}
	var set struct{ Keys []json.RawMessage }
	if err := p.get(ctx, found.JWKSURL, "", &set); err != nil {
		return nil, err
	}
	const maxKeys = 16 // each is tried in turn
	for _, encoded := range set.Keys {
		// A key of a kind that we do not know is no reason to refuse the others.
		var key jose.JSONWebKey
		if json.Unmarshal(encoded, &key) == nil && key.IsPublic() && key.Use != "enc" && len(found.keys.PublicKeys) < maxKeys {
			found.keys.PublicKeys = append(found.keys.PublicKeys, crypto.PublicKey(key.Key))
		}
	}
	if len(found.keys.PublicKeys) == 0 {
		return nil, fmt.Errorf("%.300q holds no signing key", found.JWKSURL)
	}
	return found, nil
}

func (p *Provider) client() *http.Client {
	return &http.Client{
		Transport: p.Transport, Timeout: fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (p *Provider) get(ctx context.Context, url, bearer string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return fmt.Errorf("%.300q is not a URL", url)
	}
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	response, err := p.client().Do(request)
	if err != nil {
		return fmt.Errorf("cannot fetch %.300q: %w", url, addrguard.WithoutAddresses(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%.300q answered with status %d", url, response.StatusCode)
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(into) != nil {
		return fmt.Errorf("%.300q is not the JSON document expected there", url)
	}
	return nil
}

// VerifySignature implements oidc.KeySet.
func (p *Provider) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	known, err := p.current(ctx)
	if err != nil {
		return nil, err
	}
	payload, err := known.keys.VerifySignature(ctx, token)
	if err == nil {
		return payload, nil
	}
	// The issuer may have a new key.
	if fresh, _ := p.refetch(ctx); fresh != nil && fresh != known {
		return fresh.keys.VerifySignature(ctx, token)
	}
	return nil, err
}
