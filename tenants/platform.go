package tenants

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// BuildPrefix starts a build's ID.
const BuildPrefix = "bld"

// AsPlatform returns the caller with what it takes to build a shipped template. The
// recipe is Bulkhead's own, so they gain nothing by it, and its cost is still theirs.
func (c *Caller) AsPlatform(buildID string) *Caller {
	return &Caller{source: source{ID: buildID}, Me: sdk.Me{Kind: c.Kind, ID: c.ID, Name: c.Name, TenantID: c.TenantID, Actions: union(developerActions, nil)}}
}

// IsPlatform is true of what AsPlatform returns.
func (c *Caller) IsPlatform() bool { return strings.HasPrefix(c.source.ID, BuildPrefix+"_") }

// RequireStill fails unless whoever did something, with the credential that they used, could do an action now.
// It is for what goes on after their request: a build, or a link. It returns them with no action left.
func RequireStill(tx *store.Tx, actor sdk.Actor, action string) (*Caller, error) {
	current := &Caller{}
	if err := identify(tx, actor.ID, current); err != nil {
		return nil, err
	} else if err := current.enter(tx, ""); err != nil {
		return nil, err
	}
	err := current.RequireTenant()
	if !strings.HasPrefix(actor.Credential, BuildPrefix+"_") {
		err = cmp.Or(current.Require(action), current.requireUnrevoked(tx, actor.Credential))
	}
	current.Actions, current.source = nil, source{ID: actor.Credential}
	return current, err
}

// requireUnrevoked lets a person's sign-in end, since they were not removed by that.
// A token's task is kept, so that what it set going is bounded as it was.
func (c *Caller) requireUnrevoked(tx *store.Tx, credential string) (err error) {
	found, unexpired := int64(1), store.Where("expires_at > ?", store.Now())
	switch kind, _, _ := strings.Cut(credential, "_"); kind {
	case "tok":
		c.TaskID, err = store.Aggregate[taskToken, string](tx, "COALESCE(MIN(task_id), '')", store.ByID(credential), unexpired)
		found = int64(len(c.TaskID))
	case keyIDPrefix:
		found, err = store.Count[apiKey](tx, store.ByID(credential), unexpired)
	case issuerPrefix:
		found, err = store.Count[issuer](tx, store.ByID(credential))
	}
	if found == 0 && err == nil {
		return unauthenticated("the credential that it was made with has expired or been revoked")
	}
	return err
}

var credentialShape = regexp.MustCompile(`(` + strings.Join([]string{keyPrefix, tokenPrefix, signInPrefix, LinkPrefix}, "|") + `)_[0-9a-z]{40}|(` + glassPrefix + `|` + TicketPrefix + `)_[\w-]{64}`)

// LinkPrefix starts a link's token, and TicketPrefix what stands for a key at the E2B door.
const (
	LinkPrefix   = "bhl"
	TicketPrefix = "bhe"
)

// HoldsCredential reports whether text has a secret in it of a form that Bulkhead gives out.
func HoldsCredential(text string) bool { return credentialShape.MatchString(text) }

// MayAccept is false only for an issuer's token that is known to be no credential here.
func (s *Service) MayAccept(ctx context.Context, token string) bool {
	_, err := s.Authenticate(ctx, Credential{Token: token})
	return !sdk.HasCode(err, sdk.CodeUnauthenticated)
}
