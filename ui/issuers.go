package ui

import (
	"slices"
	"strconv"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) issuers() templ.Component {
	all, chosen := got(v.Tenants.ListIssuers(v.ctx, v.caller, everything))(v).Items, sdk.Issuer{}
	for _, issuer := range all {
		if issuer.Name == v.field("change") {
			chosen = issuer
		}
	}
	return v.issuersPage(all, chosen)
}

func (v *visit) putIssuer() templ.Component {
	settings := sdk.IssuerSettings{
		URL: v.field("url"), Audience: v.field("audience"), ClientID: v.field("client_id"), ClientSecret: v.field("client_secret"),
		Scopes: strings.Fields(v.field("scopes")), CustomerClaim: v.field("customer_claim"),
	}
	for i := 0; v.r.PostForm.Has(ruleField(i, "claims")); i++ {
		rule := sdk.ClaimRule{Claims: map[string]string{}, Role: v.field(ruleField(i, "role")), Group: v.field(ruleField(i, "group")), ServiceAccount: v.field(ruleField(i, "account"))}
		for _, condition := range linesOf(v.field(ruleField(i, "claims"))) {
			name, value, found := strings.Cut(condition, "=")
			name = strings.TrimSpace(name)
			if _, repeated := rule.Claims[name]; !found || repeated {
				v.ok(problem.Invalid("claims", "%.100q must be claim=value, with each claim once in a rule", condition))
			}
			rule.Claims[name] = strings.TrimSpace(value)
		}
		if len(rule.Claims) > 0 || rule.Role+rule.Group+rule.ServiceAccount != "" {
			settings.Rules = append(settings.Rules, rule)
		}
	}
	if v.valid(settings) && v.unchanged(find(v, v.Tenants.ListIssuers, func(i sdk.Issuer) bool { return i.Name == v.field("name") })) {
		got(v.Tenants.PutIssuer(v.ctx, v.caller, v.field("name"), settings))(v)
	}
	return v.then("issuers")
}

func (v *visit) deleteIssuer() templ.Component {
	v.ok(v.Tenants.DeleteIssuer(v.ctx, v.caller, v.id()))
	return v.then("issuers")
}

func ruleField(rule int, name string) string { return name + "-" + strconv.Itoa(rule) }

// assignments returns name=value for each, in order.

func describeRule(rule sdk.ClaimRule) string {
	gives := []string{rule.Role, either(rule.Group == "", "", "group "+rule.Group), either(rule.ServiceAccount == "", "", "service account "+rule.ServiceAccount)}
	return strings.Join(assignments(rule.Claims), " and ") + " → " + joined(slices.DeleteFunc(gives, func(s string) bool { return s == "" }), "")
}
