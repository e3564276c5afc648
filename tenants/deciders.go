package tenants

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

// relayFreshness is how old a relayed person's token may be.
const relayFreshness = 5 * time.Minute

// A group is named as in a policy.
var groupName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}$`)

func checkGroup(field, name string) error {
	if !groupName.MatchString(name) {
		return problem.Invalid(field, "%.100q must be up to 128 letters, digits and _ . : / -", name)
	}
	return nil
}

func groupsOf(rules []sdk.ClaimRule, claims idp.Claims) (groups []string) {
	for _, rule := range rules {
		if rule.Group != "" && claims.Match(rule.Claims) {
			groups = union(groups, []string{rule.Group})
		}
	}
	return groups
}

// Decider is a person who is about to decide an approval.
type Decider struct {
	sdk.Actor
	Groups []string
	// Approver is unset for one who can decide only as a task's owner.
	Approver, MayWiden bool
	// RelayedBy is the caller, if that is not the person. IsCustomer then says whom they speak for.
	RelayedBy  string
	IsCustomer func(customer string) bool
}

// Decider returns who decides: the caller, or the person whose token they relay.
func (s *Service) Decider(ctx context.Context, caller *Caller, personToken string) (*Decider, error) {
	if personToken != "" {
		return s.relayed(ctx, caller, personToken)
	} else if err := caller.Require(sdk.ActionSessionsRead); err != nil {
		return nil, err
	} else if caller.Kind != sdk.KindPerson {
		return nil, forbidden("deciding takes a signed-in person; a key or a task token never can")
	}
	return caller.AsDecider(), nil
}

// AsDecider is what the caller's vote would count as, if they are a person.
func (c *Caller) AsDecider() *Decider {
	return &Decider{Actor: *c.Actor(), Groups: c.Groups, Approver: c.Can(sdk.ActionApprovalsDecide), MayWiden: c.Can(sdk.ActionAccessWrite)}
}

func (s *Service) relayed(ctx context.Context, caller *Caller, personToken string) (*Decider, error) {
	if err := caller.Require(sdk.ActionApprovalsRelay); err != nil {
		return nil, err
	}
	url, _ := idp.UnverifiedIssuer(personToken)
	candidates, err := s.issuersFor(ctx, caller.TenantID)
	failure := cmp.Or(err, forbidden("person_token is not from one of the tenant's issuers that has a customer_claim"))
	for _, from := range candidates {
		if from.URL != url || from.tenantID == "" || from.CustomerClaim == "" {
			continue
		}
		token, err := from.provider.Verify(ctx, personToken, from.Audience)
		if err != nil {
			failure = s.explainIssuer(from, err, sdk.CodeForbidden)
			continue
		}
		claims := token.Claims
		issued, _ := claims["iat"].(float64)
		if _, account := applyRules(from.Rules, claims); !claims.IsPerson() || account.ServiceAccount != "" {
			return nil, forbidden("person_token is a machine's")
		} else if age := time.Since(time.Unix(int64(issued), 0)); age > relayFreshness || age < -time.Minute {
			return nil, forbidden("person_token must have been issued in the last %s", relayFreshness)
		}
		return &Decider{
			Actor:  sdk.Actor{ID: personID(from.URL, claims.Subject()), Kind: sdk.KindPerson, Name: claims.Name(), Credential: from.id},
			Groups: groupsOf(from.Rules, claims), Approver: true, RelayedBy: caller.ID,
			IsCustomer: func(customer string) bool { return customer != "" && claims.Has(from.CustomerClaim, customer) },
		}, nil
	}
	return nil, failure
}

// RequireStanding fails if a person has been removed or killed.
func RequireStanding(tx *store.Tx, personID string) error {
	removed, errRemoved := store.Count[member](tx, store.ByID(personID), store.Where("removed_at IS NOT NULL"))
	latched, err := identityLatch(tx, personID)
	if removed > 0 {
		return forbidden("the person was removed from the tenant")
	}
	return cmp.Or(errRemoved, err, latched)
}

// PersonBehind returns a person's own ID or a service account's owner's, and the identity's name.
func PersonBehind(tx *store.Tx, identityID string) (personID, name string, _ error) {
	if !strings.HasPrefix(identityID, accountPrefix) {
		person, err := store.Maybe[member](tx, store.ByID(identityID))
		return identityID, cmp.Or(person, &member{}).Name, err
	}
	account, err := store.Maybe[serviceAccount](tx, store.ByID(identityID))
	account = cmp.Or(account, &serviceAccount{})
	return account.Settings.OwnerID, account.Name, err
}

// IdentityName returns what a member or service account of the caller's tenant is called, if it exists.
func (s *Service) IdentityName(ctx context.Context, caller *Caller, identityID string) (string, error) {
	return Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (string, error) {
		_, name, err := PersonBehind(tx, identityID)
		return name, err
	})
}
