package tenants

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/mint"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// mintTimeout is less than a worker waits for the server.
	mintTimeout = 10 * time.Second
	// failureKept stops a sandbox from flooding a token server, or the evidence.
	failureKept = 5 * time.Second
	longestKept = time.Hour
	// A token is given up this long before it expires, or after three quarters of its life if that is later.
	refreshMargin = 5 * time.Minute
)

// IsMinted reports whether the value stays on the server, and only tokens made with it leave.
func (s *Secret) IsMinted() bool { return s.Kind == sdk.SecretOAuth || s.Kind == sdk.SecretGitHubApp }

// mintCache holds a *mintResult for each version of a secret, in memory only.
type mintCache struct {
	transports addrguard.Transports
	calls      singleflight.Group
	results    sync.Map
}

type mintResult struct {
	token   string
	failure *mint.Failure
	until   time.Time
}

// mintDetail is that of a secret.mint record.
type mintDetail struct {
	Name      string                 `json:"name"`
	Version   int64                  `json:"version"`
	OAuth     *sdk.OAuthSettings     `json:"oauth,omitempty"`
	Audience  string                 `json:"audience,omitempty"`
	GitHubApp *sdk.GitHubAppSettings `json:"github_app,omitempty"`
	ExpiresAt time.Time              `json:"expires_at,omitzero"`
	Error     string                 `json:"error,omitempty"`
	Said      string                 `json:"server_said,omitempty"`
}

// Drafter makes a record in the name of the session that needs a token.
type Drafter func(kind, outcome string, detail any) evidence.Draft

// MintToken returns the token that the tenant's sessions share, and mints one if need be.
// It can wait for another's server, so it must not be called in a transaction.
func (s *Service) MintToken(ctx context.Context, secret *Secret, value string, draft Drafter) (wire.Credential, error) {
	key := fmt.Sprint(secret.TenantID, " ", secret.ID, " ", secret.Version)
	found, err, _ := s.minted.calls.Do(key, func() (any, error) {
		if kept, ok := s.minted.results.Load(key); ok && time.Now().Before(kept.(*mintResult).until) {
			return kept, nil
		}
		// Others may be waiting for it, so it outlives this caller.
		result, err := s.mintOnRecord(context.WithoutCancel(ctx), secret, value, draft)
		if err == nil {
			s.minted.results.Store(key, result)
			time.AfterFunc(time.Until(result.until), func() { s.minted.results.CompareAndDelete(key, result) })
		}
		return result, err
	})
	if err != nil {
		return wire.Credential{}, err
	}
	result := found.(*mintResult)
	if result.failure != nil {
		return wire.Credential{}, wire.Errorf(wire.CodeMintFailed, "%s", result.failure.Reason)
	}
	return wire.Credential{Value: result.token, Lifetime: time.Until(result.until)}, nil
}

// mintOnRecord sends nothing until the attempt is recorded, and gives no token until its outcome is.
func (s *Service) mintOnRecord(ctx context.Context, secret *Secret, value string, draft Drafter) (*mintResult, error) {
	settings := secret.Settings
	detail := mintDetail{Name: secret.Name, Version: secret.Version, OAuth: settings.OAuth, Audience: settings.Audience, GitHubApp: settings.GitHubApp}
	record := func(outcome string) error {
		ctx, cancel := context.WithTimeout(ctx, mintTimeout)
		defer cancel()
		made := draft("secret.mint", outcome, detail)
		made.Secret = secret.Name
		return s.Evidence.Record(ctx, secret.TenantID, made)
	}
	if err := record(sdk.OutcomeAllowed); err != nil {
		return nil, err
	}
	token, failure := s.askForToken(ctx, secret, value)
	if failure != nil {
		detail.Error, detail.Said = failure.Reason, failure.Said
		return &mintResult{failure: failure, until: time.Now().Add(failureKept)}, record(sdk.OutcomeFailed)
	}
	detail.ExpiresAt = token.Expires.UTC()
	life := time.Until(token.Expires)
	return &mintResult{token: token.Value, until: time.Now().Add(min(life-min(life/4, refreshMargin), longestKept))}, record(sdk.OutcomeSucceeded)
}

func (s *Service) askForToken(ctx context.Context, secret *Secret, value string) (mint.Token, *mint.Failure) {
	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	transport := s.minted.transports.For(secret.TenantID)
	if secret.Kind == sdk.SecretOAuth {
		return mint.OAuth(ctx, transport, *secret.Settings.OAuth, secret.Settings.Audience, value)
	}
	return mint.GitHubApp(ctx, transport, *secret.Settings.GitHubApp, value)
}
