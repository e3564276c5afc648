package tenants

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// source is what vouched for a caller. The task tokens that they mint last only
// as long as it does.
type source struct {
	// ID is that of a key, an issuer or an assurance run.
	ID string
	// Rule is the digest of the issuer's rule that gave a service account.
	Rule string
}

func ruleDigest(rule sdk.ClaimRule) string {
	return ids.Hash(fmt.Sprintf("%q %q %q", rule.Claims, rule.Role, rule.ServiceAccount))
}

func hasRule(rules []sdk.ClaimRule, digest string) bool {
	return slices.ContainsFunc(rules, func(rule sdk.ClaimRule) bool { return ruleDigest(rule) == digest })
}

func (s *Service) requireSource(tx *store.Tx, from source) error {
	revoked := unauthenticated("the key, issuer or rule that the task token was minted with has been revoked")
	switch {
	case strings.HasPrefix(from.ID, runPrefix): // its tokens end with its tasks
	case strings.HasPrefix(from.ID, keyIDPrefix):
		if key, err := store.Maybe[apiKey](tx, store.ByID(from.ID)); key == nil {
			return cmp.Or(err, revoked)
		}
	case strings.HasPrefix(from.ID, issuerPrefix):
		if row, err := store.Maybe[issuer](tx, store.ByID(from.ID)); row == nil || (from.Rule != "" && !hasRule(row.Settings.Rules, from.Rule)) {
			return cmp.Or(err, revoked)
		}
	case !slices.ContainsFunc(s.issuers.platform, func(t *trusted) bool { return t.id == from.ID }):
		return revoked
	}
	return nil
}
