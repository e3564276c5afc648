package ui

import (
	"cmp"

	"github.com/a-h/templ"
	"github.com/aymanbagabas/go-udiff"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (v *visit) policies() templ.Component {
	return v.policiesPage(got(v.Tenants.ListPolicies(v.ctx, v.caller, v.paging()))(v), got(v.Tenants.ListCeilings(v.ctx, v.caller, everything))(v).Items)
}

func (v *visit) deletePolicy() templ.Component {
	return v.applied(got(v.Sessions.DeletePolicy(v.ctx, v.caller, v.r.PathValue("name")))(v), "policies")
}

func (v *visit) saveCeiling() templ.Component {
	if !v.unchanged(ownCeiling(got(v.Tenants.ListCeilings(v.ctx, v.caller, everything))(v).Items)) {
		return nil
	}
	return v.applied(got(v.Sessions.PutCeiling(v.ctx, v.caller, v.source()))(v).Rollout)
}

// ownCeiling is the one that the tenant can change.
func ownCeiling(ceilings []sdk.Policy) string {
	for _, ceiling := range ceilings {
		if ceiling.Name == tenants.TenantCeiling {
			return document(ceiling.Document)
		}
	}
	return "{}"
}

// comparison is a revision beside the one before it.
type comparison struct {
	*sdk.Policy
	changes policy.Changes
	lines   []udiff.Line
}

func (v *visit) revisions() templ.Component {
	name := v.r.PathValue("name")
	page := got(v.Tenants.ListRevisions(v.ctx, v.caller, name, v.paging()))(v)
	if v.err != nil || len(page.Items) == 0 {
		v.ok(problem.NotFound("revision"))
		return nil
	}
	number := cmp.Or(v.number("revision"), page.Items[0].Revision)
	c, earlier := comparison{Policy: got(v.Sessions.GetPolicy(v.ctx, v.caller, tenants.Label(name, number)))(v)}, ""
	before, err := policy.Default, error(nil)
	if number > 1 {
		earlier = document(got(v.Sessions.GetPolicy(v.ctx, v.caller, tenants.Label(name, number-1)))(v).Document)
		before, err = policy.Parse(name, []byte(earlier))
	}
	after, errAfter := policy.Parse(name, []byte(c.Document))
	diff, errDiff := udiff.ToUnifiedDiff("", "", earlier, udiff.Lines(earlier, document(c.Document)), 1000)
	if !v.ok(cmp.Or(err, errAfter, errDiff)) {
		return nil
	}
	c.changes = policy.Diff(before, after)
	for _, hunk := range diff.Hunks {
		c.lines = append(c.lines, hunk.Lines...)
	}
	return v.revisionsPage(name, page, c)
}
