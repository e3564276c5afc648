package assurance

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// requirement is what a policy and the ceilings ask for together.
type requirement struct {
	required bool
	// byOperator is set if the tenant cannot make exceptions to it.
	byOperator bool
	maxAge     time.Duration
}

func ceilingsOf(tx *store.Tx) (policy.Stack, error) {
	layers, errLayers := tenants.CeilingLayers(tx)
	stack, err := compiled.Stack(layers)
	return stack, cmp.Or(errLayers, err)
}

// requirementOn takes the revisions that a session is under, which can be of two tiers.
func requirementOn(ceilings policy.Stack, revisions ...*policy.Policy) (r requirement) {
	layers := slices.Clone(ceilings)
	for _, p := range revisions {
		layers = append(layers, policy.Layer{Policy: p})
	}
	for _, layer := range layers {
		if asked := layer.Policy.Assurance; slices.ContainsFunc(revisions, func(p *policy.Policy) bool { return asked.Covers(p.Tier) }) {
			age := time.Duration(asked.MaxAgeDays) * 24 * time.Hour
			r = requirement{true, r.byOperator || nameIn(layer.Name) == tenants.OperatorCeiling, min(age, cmp.Or(r.maxAge, age))}
		}
	}
	return r
}

// question is whether one revision of a policy has the reports that it needs.
type question struct {
	requirement
	name     string
	policy   *policy.Policy
	template string
	ground   scheduler.Ground
}

// requireOpen is part of every admission. A request has to pass the current revision as well as
// its task's own, so the current one's report covers both.
func (s *Service) requireOpen(tx *store.Tx, name, template string, ground scheduler.Ground, granting []wire.Layer) error {
	ceilings, errCeilings := ceilingsOf(tx)
	stack, err := compiled.Stack(granting)
	if err := cmp.Or(errCeilings, err); err != nil || len(stack) == 0 {
		return err
	}
	pinned, current := stack[0].Policy, stack[len(stack)-1].Policy
	q := question{requirementOn(ceilings, pinned, current), name, current, template, ground}
	if !q.required {
		return nil
	} else if !requirementOn(ceilings, current).required {
		q.policy = pinned // nothing has asked for a report on the other
	}
	gate, err := assess(tx, q)
	if err != nil || gate.Open {
		return err
	}
	advice := "Run `bulkhead assure --policy " + name + "`."
	if template == "" {
		advice = "A report is about a template, so make one of the image, and assure a claim on that."
	} else if template != sdk.TemplateBase {
		advice = "Run `bulkhead assure --claim` with a claim on the template " + template + "."
	}
	return problem.New(sdk.CodeNotAssured, "the policy %s needs a passing, current report. %s %s", name, strings.Join(gate.Reasons, " "), advice)
}

// gateOf is open if any kind of worker has its reports, since sessions are placed only on those.
func gateOf(tx *store.Tx, name string, p *policy.Policy, template string) (first *sdk.ReleaseGate, _ error) {
	ceilings, errCeilings := ceilingsOf(tx)
	grounds, err := groundsFor(tx, scheduler.Need{Tier: p.Tier}, template)
	if err := cmp.Or(errCeilings, err); err != nil {
		return nil, err
	}
	for _, ground := range grounds {
		gate, err := assess(tx, question{requirementOn(ceilings, p), name, p, template, ground})
		if err != nil || gate.Open {
			return gate, err
		}
		first = cmp.Or(first, gate)
	}
	return first, nil
}

func currentPolicy(tx *store.Tx, name string) (*tenants.Revision, *policy.Policy, error) {
	current, err := tenants.FindRevision(tx, name)
	if err != nil {
		return nil, nil, err
	} else if current.IsLimit {
		return nil, nil, problem.NotFound("policy")
	}
	p, err := current.Compiled()
	return current, p, err
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// currentGate is open if it is for each template that the policy's stored claims name, or with none for base.
func (s *Service) currentGate(tx *store.Tx, name string) (*sdk.ReleaseGate, error) {
	current, p, err := currentPolicy(tx, name)
	if err != nil {
		return nil, err
	}
	claimed, err := store.Aggregate[claim, []string](tx, "template", store.Where("policy = ?", current.Name))
	if err != nil {
		return nil, err
	} else if len(claimed) == 0 {
		claimed = []string{sdk.TemplateBase}
	}
	all := &sdk.ReleaseGate{Policy: current.Name}
	for _, template := range distinct(claimed) {
		gate, err := gateOf(tx, current.Name, p, template)
		if err != nil {
			return nil, err
		}
		all.Required, all.Reasons, all.RunIDs = gate.Required, append(all.Reasons, gate.Reasons...), append(all.RunIDs, gate.RunIDs...)
		all.ExceptionIDs = distinct(append(all.ExceptionIDs, gate.ExceptionIDs...))
	}
	all.Open = all.Reasons == nil
	return all, nil
}

// Gate says whether a stored policy's sessions can start.
func (s *Service) Gate(ctx context.Context, caller *tenants.Caller, name string) (*sdk.ReleaseGate, error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*sdk.ReleaseGate, error) { return s.currentGate(tx, name) })
}

func outage(before, after *sdk.ReleaseGate, template, flags string) error {
	if before.Required && before.Open && after.Required && !after.Open {
		return problem.New(sdk.CodeNotAssured, "this would stop the sessions of %s from starting on the template %s. %s Run `bulkhead assure %s` on it first.",
			after.Policy, template, strings.Join(after.Reasons, " "), flags)
	}
	return nil
}

// mayPromote looks at each template that the policy has been assured on, whether or not that claim is stored.
func (s *Service) mayPromote(tx *store.Tx, name string, current, candidate *policy.Policy) error {
	if current.Tier == policy.TierDevelopment {
		return nil
	}
	assured, err := store.Aggregate[run, []string](tx, "DISTINCT template", store.Where("conclusive AND (policy = ? OR policy_digest = ?)", name, current.Digest()))
	if err != nil {
		return err
	}
	for _, template := range distinct(append(assured, sdk.TemplateBase)) {
		before, errBefore := gateOf(tx, name, current, template)
		after, err := gateOf(tx, name, candidate, template)
		if err := cmp.Or(errBefore, err); err != nil {
			return err
		} else if err := outage(before, after, template, "--policy FILE --for "+name+map[bool]string{false: " --claim CLAIM"}[template == sdk.TemplateBase]); err != nil {
			return err
		}
	}
	return nil
}

// keepOpen is mayPromote for a change of claims.
func (s *Service) keepOpen(tx *store.Tx, name, template string, change func() error) error {
	_, p, err := currentPolicy(tx, name)
	if err != nil {
		return err
	}
	before, errBefore := gateOf(tx, name, p, template)
	errChange := change()
	after, err := gateOf(tx, name, p, template)
	if err := cmp.Or(errBefore, errChange, err); err != nil {
		return err
	}
	return outage(before, after, template, "--claim FILE")
}

// assess needs a report on each of the policy's stored claims, or with none on the policy alone.
func assess(tx *store.Tx, q question) (*sdk.ReleaseGate, error) {
	now, errNow := envelopeOf(tx, q.policy, q.template, q.ground)
	claims, errClaims := claimsOn(tx, q.name, q.template)
	active, err := activeExceptions(tx)
	if err := cmp.Or(errNow, errClaims, err); err != nil {
		return nil, err
	} else if len(claims) == 0 {
		claims = []claim{{}}
	}
	gate, usable := &sdk.ReleaseGate{Policy: q.name, Required: q.required}, usableExceptions(active, q.name, q.requirement)
	for _, c := range claims {
		found, why, err := q.findReport(tx, c, now, usable)
		if err != nil {
			return nil, err
		} else if why != "" {
			gate.Reasons = append(gate.Reasons, strings.TrimPrefix("Claim "+c.Name+": ", "Claim : ")+why)
			continue
		}
		gate.RunIDs = append(gate.RunIDs, found.ID)
		for _, id := range found.Unmet {
			gate.ExceptionIDs = append(gate.ExceptionIDs, exceptionFor(usable, id))
		}
	}
	if waiver := exceptionFor(usable, sdk.AllProbes); waiver != "" && gate.Reasons != nil {
		gate.Reasons, gate.ExceptionIDs = nil, append(gate.ExceptionIDs, waiver)
	}
	gate.Open, gate.ExceptionIDs = gate.Reasons == nil, distinct(gate.ExceptionIDs)
	return gate, nil
}
