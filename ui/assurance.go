package ui

import (
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// mostGates bounds the page's work.
const mostGates = 20

func (v *visit) storedPolicies() []sdk.Policy {
	return got(v.Tenants.ListPolicies(v.ctx, v.caller, everything))(v).Items
}

func (v *visit) assurance() templ.Component {
	policies := v.storedPolicies()
	var gates []*sdk.ReleaseGate
	for _, p := range policies {
		if p.Tier != policy.TierDevelopment && len(gates) < mostGates {
			gates = append(gates, got(v.Assurance.Gate(v.ctx, v.caller, p.Name))(v))
		}
	}
	return v.assurancePage(gates, got(v.Assurance.List(v.ctx, v.caller, "", v.paging()))(v), policies)
}

func policyChoices(policies []sdk.Policy) (pairs []string) {
	for _, p := range policies {
		pairs = append(pairs, p.Name, p.Name)
	}
	return pairs
}

func (v *visit) startRun() templ.Component {
	if request := (sdk.RunRequest{Policy: v.field("policy"), Claim: v.field("claim"), Pool: v.field("pool"), Only: either(v.field("only") == "", nil, v.words("only"))}); v.valid(request) {
		return v.then("assurance", "runs", got(v.Assurance.Start(v.ctx, v.caller, request, ""))(v).ID)
	}
	return nil
}

func (v *visit) run() templ.Component {
	r := got(v.Assurance.Get(v.ctx, v.caller, v.id()))(v)
	if v.partial() && r.State != sdk.RunRunning {
		return v.then()
	}
	var diff *sdk.RunDiff
	var earlier *sdk.Run
	if v.err == nil && r.State == sdk.RunFinished {
		for _, other := range got(v.Assurance.List(v.ctx, v.caller, r.Envelope.Policy, store.Paging{Cursor: r.ID, Limit: 10}))(v).Items {
			if earlier == nil && other.State == sdk.RunFinished && other.Only == nil && other.Envelope.Policy == r.Envelope.Policy {
				earlier, diff = &other, got(v.Assurance.Diff(v.ctx, v.caller, other.ID, r.ID))(v)
			}
		}
	}
	return v.runPage(r, earlier, diff)
}

func (v *visit) cancelRun() templ.Component {
	got(v.Assurance.Cancel(v.ctx, v.caller, v.id()))(v)
	return v.then()
}

func runState(r sdk.Run) string {
	return either(r.State != sdk.RunFinished, r.State, either(r.Passed, "passes", either(r.Failed == nil, "does not pass", "failed")))
}

// byArea puts what is unmet first, in a group of its own.
func byArea(probes []sdk.Probe) (names []string, groups map[string][]sdk.Probe) {
	const unmet = "Not as claimed"
	groups = map[string][]sdk.Probe{}
	for _, p := range probes {
		name := either(p.Met(), strings.ToUpper(p.Area[:1])+p.Area[1:], unmet)
		if groups[name] == nil && name != unmet {
			names = append(names, name)
		}
		groups[name] = append(groups[name], p)
	}
	return either(groups[unmet] == nil, names, append([]string{unmet}, names...)), groups
}
