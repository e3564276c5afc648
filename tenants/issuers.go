package tenants

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	issuerPrefix = "iss"
	maxIssuers   = 16
)

// issuer is a tenant's own issuer. Settings never holds the client secret.
type issuer struct {
	store.Owned
	ID           string `gorm:"primaryKey"`
	Name         string
	URL          string
	Settings     sdk.IssuerSettings `gorm:"serializer:json"`
	SealedSecret []byte
}

// View implements store.Listed.
func (i issuer) View() (string, sdk.Issuer) {
	return i.ID, sdk.Issuer{ID: i.ID, Name: i.Name, IssuerSettings: i.Settings}
}

func (s *Service) addRedirectURI(tenantID string, shown *sdk.Issuer) {
	shown.RedirectURI = s.redirectURI(&trusted{tenantID: tenantID, name: shown.Name})
}

// Check says what is wrong with one of the operator's issuers.
func (p PlatformIssuer) Check() error { return checkIssuer(p.Name, p.IssuerSettings, true) }

func checkIssuer(name string, settings sdk.IssuerSettings, platform bool) error {
	parsed, err := url.Parse(settings.URL)
	if err != nil || parsed.Hostname() == "" || parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return problem.Invalid("url", "%.200q must be a URL such as https://login.example.com, with no query or password", settings.URL)
	}
	if settings.Audience == "" {
		return problem.Invalid("audience", "is required")
	}
	roles := []string{sdk.RoleOwner, sdk.RoleDeveloper, sdk.RoleApprover, sdk.RoleAuditor}
	if platform {
		roles = []string{sdk.RoleOperator}
	}
	for i, rule := range settings.Rules {
		field := fmt.Sprintf("rules[%d]", i)
		switch {
		case len(rule.Claims) == 0:
			return problem.Invalid(field+".claims", `is required; {"sub": "*"} matches everyone`)
		case rule.ServiceAccount != "" && (rule.Role != "" || rule.Group != "" || platform):
			return problem.Invalid(field+".service_account", "cannot go with a role or a group, or in an operator's issuer")
		case rule.Group != "" && checkGroup("", rule.Group) != nil:
			return checkGroup(field+".group", rule.Group)
		case rule.Group != "" && rule.Role == "":
		case rule.ServiceAccount == "" && !slices.Contains(roles, rule.Role):
			return problem.Invalid(field+".role", "%.100q is not one of %s", rule.Role, strings.Join(roles, ", "))
		}
	}
	return checkName("name", name)
}

// PutIssuer adds or replaces one of the tenant's issuers.
func (s *Service) PutIssuer(ctx context.Context, caller *Caller, name string, settings sdk.IssuerSettings) (*sdk.Issuer, error) {
	if err := cmp.Or(caller.Require(sdk.ActionAccessWrite), checkIssuer(name, settings, false)); err != nil {
		return nil, err
	}
	if err := s.issuers.newProvider(caller.TenantID, settings.URL).Check(ctx); err != nil {
		return nil, problem.Invalid("url", "%v", err)
	}
	recorded := settings
	recorded.ClientSecret = ""
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "issuer.put", Request: recorded}, func(tx *store.Tx) (*sdk.Issuer, error) {
		row, err := s.storeIssuer(tx, caller, name, settings)
		if err != nil {
			return nil, err
		}
		shown := store.ItemOf(row)
		s.addRedirectURI(caller.TenantID, shown)
		return shown, nil
	})
}

func (s *Service) storeIssuer(tx *store.Tx, caller *Caller, name string, settings sdk.IssuerSettings) (*issuer, error) {
	for i, rule := range settings.Rules {
		if rule.ServiceAccount == "" {
			continue
		}
		if _, err := findNamed[serviceAccount](tx, accountResource, rule.ServiceAccount); sdk.HasCode(err, sdk.CodeNotFound) {
			return nil, problem.Invalid(fmt.Sprintf("rules[%d].service_account", i), "there is none named %.100q", rule.ServiceAccount)
		} else if err != nil {
			return nil, err
		}
	}
	key, errKey := s.Key(tx)
	old, err := store.Maybe[issuer](tx, store.Where("name = ?", name))
	if err == nil && old != nil {
		err = keepOwner(tx, caller, old, settings)
	}
	if err := cmp.Or(errKey, err); err != nil {
		return nil, err
	}
	secret := settings.ClientSecret
	settings.ClientSecret = ""
	row := &issuer{ID: ids.New(issuerPrefix), Name: name, URL: settings.URL, Settings: settings}
	if old != nil && old.URL == settings.URL {
		row.ID, row.SealedSecret = old.ID, old.SealedSecret
		if secret != "" || old.Settings.ClientID != settings.ClientID {
			row.SealedSecret = key.Seal(row.ID, []byte(secret))
		}
		return row, cmp.Or(forgetMappedRoles(tx, old, settings.Rules), store.Write(tx, row, "settings", "sealed_secret"))
	}
	// With another URL it is another issuer, and nothing that the old one vouched for stays.
	if old != nil {
		if err := s.dropIssuer(tx, old); err != nil {
			return nil, err
		}
	}
	row.SealedSecret = key.Seal(row.ID, []byte(secret))
	return row, cmp.Or(store.RequireRoom[issuer](tx, "issuers", maxIssuers), store.Insert(tx, row))
}

// forgetMappedRoles is for when a rule goes. Nobody's claims are at hand to map
// again, so their task tokens lose those roles until their next request.
func forgetMappedRoles(tx *store.Tx, old *issuer, rules []sdk.ClaimRule) error {
	if !slices.ContainsFunc(old.Settings.Rules, func(was sdk.ClaimRule) bool { return was.Role != "" && !hasRule(rules, ruleDigest(was)) }) {
		return nil
	}
	// An open invitation would be a way back in for whoever was an owner by that rule.
	_, errInvitations := store.Delete[invitation](tx, store.Where(
		"created_by IN (SELECT id FROM members WHERE tenant_id = ? AND issuer = ?)", old.TenantID, old.URL))
	_, err := store.Change[member](tx, store.Set{"mapped_roles": nil}, store.Where("issuer = ?", old.URL))
	return cmp.Or(errInvitations, err)
}

// keepOwner refuses a change to an issuer that would lock out the owner who
// makes it, so that a tenant always has one. settings is zero for a delete.
func keepOwner(tx *store.Tx, caller *Caller, old *issuer, settings sdk.IssuerSettings) error {
	if old.ID != caller.source.ID {
		return nil
	}
	person, err := store.Get[member](tx, store.ByID(caller.ID))
	if err != nil {
		return err
	}
	mapped, account := applyRules(settings.Rules, caller.claims)
	if settings.URL != old.URL || account.ServiceAccount != "" || !slices.Contains(union(person.Roles, mapped), sdk.RoleOwner) {
		return problem.New(sdk.CodeConflict, "you would no longer be an owner; sign in through another issuer, or have another owner do this")
	}
	return nil
}

func (s *Service) dropIssuer(tx *store.Tx, old *issuer) error {
	tx.OnCommit(func() { s.issuers.forget(old.TenantID) })
	return cmp.Or(forgetMappedRoles(tx, old, nil), remove[issuer](tx, "issuer", old.ID))
}

// ListIssuers returns a page of the tenant's issuers.
func (s *Service) ListIssuers(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Issuer], error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.Page[sdk.Issuer], error) {
		page, err := store.Page[issuer](tx, paging)
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			s.addRedirectURI(caller.TenantID, &page.Items[i])
		}
		return page, nil
	})
}

// DeleteIssuer stops all that an issuer vouched for.
func (s *Service) DeleteIssuer(ctx context.Context, caller *Caller, idOrName string) error {
	return s.revoke(ctx, caller, "issuer.delete", idOrName, func(tx *store.Tx) error {
		old, err := findNamed[issuer](tx, "issuer", idOrName)
		if err != nil {
			return err
		}
		return cmp.Or(keepOwner(tx, caller, old, sdk.IssuerSettings{}), s.dropIssuer(tx, old))
	})
}
