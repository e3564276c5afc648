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
	return problem.New(sdk.CodeNotAssured, "the policy %s needs a passing, current report. %s Run `bulkhead assure --policy %[1]s`.", name, strings.Join(gate.Reasons, " "))
}

// gateOf is open if any kind of worker has its reports, since sessions are placed only on those.
func (s *Service) gateOf(tx *store.Tx, name string, p *policy.Policy) (first *sdk.ReleaseGate, _ error) {
	ceilings, errCeilings := ceilingsOf(tx)
	grounds, err := groundsFor(tx, scheduler.Need{Tier: p.Tier})
	if err := cmp.Or(errCeilings, err); err != nil {
		return nil, err
	}
	for _, ground := range grounds {
		gate, err := assess(tx, question{requirementOn(ceilings, p), name, p, baseTemplate, ground})
		if err != nil || gate.Open {
			return gate, err
		}
		first = cmp.Or(first, gate)
	}
	return first, nil
}

func (s *Service) currentGate(tx *store.Tx, name string) (*sdk.ReleaseGate, error) {
	current, err := tenants.FindRevision(tx, name)
	if err != nil {
		return nil, err
	} else if current.IsLimit {
		return nil, problem.NotFound("policy")
	}
	p, err := current.Compiled()
	if err != nil {
		return nil, err
	}
	return s.gateOf(tx, current.Name, p)
}

// Gate says whether a stored policy's sessions can start.
func (s *Service) Gate(ctx context.Context, caller *tenants.Caller, name string) (*sdk.ReleaseGate, error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*sdk.ReleaseGate, error) { return s.currentGate(tx, name) })
}

func outage(before, after *sdk.ReleaseGate, flags string) error {
	if before.Required && before.Open && after.Required && !after.Open {
		return problem.New(sdk.CodeNotAssured, "this would stop the sessions of %s from starting. %s Run `bulkhead assure %s` on it first.",
			after.Policy, strings.Join(after.Reasons, " "), flags)
	}
	return nil
}

func (s *Service) mayPromote(tx *store.Tx, name string, current, candidate *policy.Policy) error {
	if current.Tier == policy.TierDevelopment {
		return nil
	}
	before, errBefore := s.gateOf(tx, name, current)
	after, err := s.gateOf(tx, name, candidate)
	if err := cmp.Or(errBefore, err); err != nil {
		return err
	}
	return outage(before, after, "--policy FILE --for "+name)
}

// keepOpen is mayPromote for another change.
func (s *Service) keepOpen(tx *store.Tx, name, flags string, change func() error) error {
	before, errBefore := s.currentGate(tx, name)
	errChange := change()
	after, err := s.currentGate(tx, name)
	if err := cmp.Or(errBefore, errChange, err); err != nil {
		return err
	}
	return outage(before, after, flags)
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
	gate.Open, gate.ExceptionIDs = gate.Reasons == nil, slices.Compact(slices.Sorted(slices.Values(gate.ExceptionIDs)))
	return gate, nil
}
