package tenants

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants/idp"
)

// issuersFor lists the issuers that count for a request: the named tenant's and
// the platform's. A tenant's never count unasked, or anyone could register a
// victim's issuer and draw its callers into their own tenant.
func (s *Service) issuersFor(ctx context.Context, named string) (found []*trusted, err error) {
	if named != "" {
		found, err = store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (found []*trusted, _ error) {
			home, err := findNamed[tenant](tx, "tenant", named)
			if sdk.HasCode(err, sdk.CodeNotFound) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			rows, err := store.List[issuer](tx.Within(home.ID), store.OrderBy("id"))
			for i := range rows {
				found = append(found, s.issuers.ofTenant(&rows[i]))
			}
			return found, err
		})
	}
	return append(found, s.issuers.platform...), err
}

func (s *Service) authenticateJWT(ctx context.Context, credential Credential) (*Caller, error) {
	url, isJWT := idp.UnverifiedIssuer(credential.Token)
	if !isJWT {
		return nil, unauthenticated("the credential is not an API key, a task token or a JWT; an opaque access token cannot be verified")
	}
	candidates, err := s.issuersFor(ctx, credential.Tenant)
	if err != nil {
		return nil, err
	}
	failure := unauthenticated("unknown issuer %.200q; a token from a tenant's own issuer needs the header %s", url, sdk.TenantHeader)
	for _, candidate := range candidates {
		if candidate.URL != url {
			continue
		}
		token, err := candidate.provider.Verify(ctx, credential.Token, candidate.Audience)
		if err == nil {
			return s.admit(ctx, candidate, token, credential.Tenant)
		}
		failure = s.explainIssuer(candidate, err, sdk.CodeUnauthenticated)
		// Others with this URL have the same keys, so only another audience can help.
		if _, elsewhere := errors.AsType[idp.AudienceError](err); !elsewhere && candidate.tenantID != "" {
			break
		}
	}
	return nil, failure
}

// explainIssuer keeps an outage's details, which are not the caller's business, in the log.
func (s *Service) explainIssuer(from *trusted, err error, code string) error {
	if _, down := errors.AsType[idp.UnavailableError](err); down {
		s.Log.Debug("an issuer is unavailable", "issuer", from.path(), "error", err)
		return problem.New(sdk.CodeIssuerUnavailable, "the issuer's signing keys cannot be fetched")
	}
	return problem.New(code, "%v", err)
}

// admit turns a verified token into a caller.
func (s *Service) admit(ctx context.Context, from *trusted, token *idp.Token, named string) (*Caller, error) {
	claims := token.Claims
	caller := &Caller{homeTenantID: from.tenantID, Me: sdk.Me{
		Kind: sdk.KindMachine, ID: personID(from.URL, claims.Subject()), Name: claims.Name(),
		Issuer: from.URL, Subject: claims.Subject(), ExpiresAt: token.ExpiresAt,
	}}
	if from.hasPeople() && claims.IsPerson() {
		caller.Kind, caller.Groups = sdk.KindPerson, groupsOf(from.Rules, claims)
	}
	roles, accountRule := applyRules(from.Rules, claims)
	accountName := accountRule.ServiceAccount
	caller.claims, caller.source = claims, source{ID: from.id}
	if accountName != "" {
		caller.source.Rule = ruleDigest(accountRule)
	}
	if from.tenantID == "" {
		caller.Operator = caller.Kind == sdk.KindPerson && slices.Contains(roles, sdk.RoleOperator)
		return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*Caller, error) { return caller, caller.chooseTenant(tx, named) })
	}

	if accountName == "" && caller.Kind == sdk.KindPerson {
		if err := s.noteMappedRoles(ctx, caller, roles); err != nil {
			return nil, err
		}
	}
	return store.View(ctx, s.DB, store.Tenant(from.tenantID), func(tx *store.Tx) (*Caller, error) {
		if err := caller.takeRights(tx, accountName, roles); err != nil {
			return nil, err
		}
		return caller, caller.enter(tx, named)
	})
}

// applyRules returns the roles that claims earn, and the first rule that gives them a service account.
func applyRules(rules []sdk.ClaimRule, claims idp.Claims) (roles []string, account sdk.ClaimRule) {
	for _, rule := range rules {
		switch {
		case !claims.Match(rule.Claims):
		case rule.Role == "" && rule.ServiceAccount == "":
		case rule.ServiceAccount == "":
			roles = union(roles, []string{rule.Role})
		case account.ServiceAccount == "":
			account = rule
		}
	}
	return roles, account
}

func (c *Caller) takeRights(tx *store.Tx, accountName string, mappedRoles []string) error {
	person, err := store.Maybe[member](tx, store.ByID(c.ID))
	switch {
	case err != nil:
		return err
	case person != nil && person.RemovedAt != nil:
		c.refusal = forbidden("you were removed from the tenant; ask an owner for an invitation")
	case accountName != "":
		account, err := findNamed[serviceAccount](tx, accountResource, accountName)
		if sdk.HasCode(err, sdk.CodeNotFound) {
			return unauthenticated("the service account that the issuer's rule names has been deleted")
		} else if err != nil {
			return err
		}
		return account.actAs(tx, c)
	case c.Kind != sdk.KindPerson:
		c.refusal = forbidden("no rule of the issuer gives this client a service account")
	case person == nil:
		c.refusal = forbidden("you are not a member, and no rule of the issuer gives you a role; ask an owner for an invitation")
	default:
		c.Roles, c.Groups = union(person.Roles, mappedRoles), union(person.Groups, c.Groups)
		c.Actions = actionsOf(c.Roles)
	}
	return nil
}

// chooseTenant settles where a person from the platform's issuers acts. They are
// members only where they accepted an invitation.
func (c *Caller) chooseTenant(tx *store.Tx, named string) error {
	joined, err := store.List[tenant](tx, store.OrderBy("id"), store.Where(
		"id IN (SELECT tenant_id FROM members WHERE id = ? AND removed_at IS NULL AND invited)", c.ID))
	if err != nil {
		return err
	}
	var matching []string
	for _, row := range joined {
		c.Tenants = append(c.Tenants, sdk.TenantName{ID: row.ID, Name: row.Name})
		if named == "" || named == row.ID || named == row.Name {
			matching = append(matching, row.ID)
		}
	}
	switch {
	case len(matching) > 1:
		c.refusal = problem.Invalid(sdk.TenantHeader, "you are in several tenants, so name one")
	case len(matching) == 0:
		c.refusal = forbidden("you are not a member of such a tenant; an operator has no rights inside tenants")
	default:
		tx = tx.Within(matching[0])
		return cmp.Or(c.takeRights(tx, "", nil), c.enter(tx, named))
	}
	return nil
}

// noteMappedRoles lists a person whom a rule lets in, so that they can be removed.
func (s *Service) noteMappedRoles(ctx context.Context, caller *Caller, roles []string) error {
	scope := store.Tenant(caller.homeTenantID)
	known, err := store.View(ctx, s.DB, scope, func(tx *store.Tx) (*member, error) { return store.Maybe[member](tx, store.ByID(caller.ID)) })
	switch {
	case err != nil, known == nil && roles == nil:
		return err
	case known == nil:
	case known.RemovedAt != nil, slices.Equal(known.MappedRoles, roles) && (roles == nil || time.Since(known.MappedAt) < time.Hour):
		return nil
	}
	return s.DB.Update(context.WithoutCancel(ctx), scope, func(tx *store.Tx) error {
		s.accessChanged(tx)
		person := newMember(caller.Issuer, caller.Subject, caller.Name)
		person.MappedRoles, person.MappedAt = roles, store.Now()
		return store.Upsert(tx, person, store.Set{
			"mapped_roles": store.Expr("excluded.mapped_roles"), "mapped_at": person.MappedAt, "name": person.Name,
		})
	})
}
