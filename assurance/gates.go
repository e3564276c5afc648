package assurance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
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

func requirementOn(p *policy.Policy, others policy.Stack) (r requirement) {
	for _, layer := range append(slices.Clone(others), policy.Layer{Policy: p}) {
		if asked := layer.Policy.Assurance; asked.Covers(p.Tier) {
			age := time.Duration(asked.MaxAgeDays) * 24 * time.Hour
			r = requirement{true, r.byOperator || nameIn(layer.Name) == tenants.OperatorCeiling, min(age, cmp.Or(r.maxAge, age))}
		}
	}
	return r
}

// question is whether one revision of a policy has the reports that it needs.
type question struct {
	requirement
	name               string
	policy             *policy.Policy
	template, workerID string
}

// requireOpen is part of every admission. A request has to pass both of a task's revisions, so a report on either covers it.
func (s *Service) requireOpen(tx *store.Tx, name, template, workerID string, granting []wire.Layer) error {
	ceilings, errCeilings := ceilingsOf(tx)
	stack, err := compiled.Stack(granting)
	var gate *sdk.ReleaseGate
	for _, layer := range stack {
		q := question{requirementOn(stack[0].Policy, slices.Concat(ceilings, stack)), name, layer.Policy, template, workerID}
		if err := cmp.Or(errCeilings, err); err != nil || !q.required {
			return err
		} else if gate, err = s.assess(tx, q); err != nil || gate.Open {
			return err
		}
	}
	if gate == nil {
		return cmp.Or(errCeilings, err)
	}
	return problem.New(sdk.CodeNotAssured, "the policy %s needs a passing, current report. %s Run `bulkhead assure --policy %[1]s`.", name, strings.Join(gate.Reasons, " "))
}

func (s *Service) gateOf(tx *store.Tx, name string, p *policy.Policy) (*sdk.ReleaseGate, error) {
	ceilings, err := ceilingsOf(tx)
	if err != nil {
		return nil, err
	}
	return s.assess(tx, question{requirement: requirementOn(p, ceilings), name: name, policy: p, template: baseTemplate})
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
func (s *Service) assess(tx *store.Tx, q question) (*sdk.ReleaseGate, error) {
	now, errNow := s.envelopeOf(tx, q.policy, q.template, q.workerID)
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

// findReport goes from the newest. A failure outweighs the older passes of its revision, but a run that
// is only unverified takes nothing away: anyone who can start one can starve it.
func (q question) findReport(tx *store.Tx, c claim, now sdk.RunEnvelope, usable []sdk.Exception) (_ *sdk.Run, why string, _ error) {
	runs, err := store.List[run](tx, brief, store.OrderBy("id DESC"), store.Limit(2*keptRuns),
		store.Where("conclusive AND template = ?", q.template), store.If(c.Digest != "", store.Where("claim_digest = ?", c.Digest)),
		store.Where("policy = ? OR policy_digest = ? OR policy_digest IN (SELECT digest FROM revisions WHERE tenant_id = ? AND name = ?)",
			q.name, now.PolicyDigest, tx.TenantID(), q.name))
	var failed []string
	for _, r := range runs {
		stale, err := q.staleness(tx, r.Summary, now)
		if err != nil {
			return nil, "", err
		}
		unmet := slices.DeleteFunc(slices.Clone(r.Summary.Unmet), func(id string) bool { return exceptionFor(usable, id) != "" })
		switch {
		case stale != nil:
			why = cmp.Or(why, fmt.Sprintf("The report %s is stale: %s.", r.ID, few(stale)))
		case slices.Contains(failed, r.PolicyDigest):
		case len(unmet) == 0:
			return &r.Summary, "", nil
		case r.ClaimDigest == c.Digest && slices.ContainsFunc(unmet, func(id string) bool { return slices.Contains(r.Summary.Failed, id) }):
			if why = fmt.Sprintf("The run %s failed: %s.", r.ID, few(unmet)); r.PolicyDigest == now.PolicyDigest {
				return nil, why, nil
			}
			failed = append(failed, r.PolicyDigest)
		default:
			why = cmp.Or(why, fmt.Sprintf("The run %s did not pass: %s.", r.ID, few(unmet)))
		}
	}
	return nil, cmp.Or(why, "There is no report."), err
}

// staleness names what has changed since a report, other than by plainly narrowing.
func (q question) staleness(tx *store.Tx, r sdk.Run, now sdk.RunEnvelope) (changes []string, _ error) {
	then := r.Envelope
	if q.required && time.Since(*r.FinishedAt) > q.maxAge {
		changes = append(changes, fmt.Sprintf("it is over %d days old", q.maxAge/(24*time.Hour)))
	}
	widenings := func(what, label string, current *policy.Policy) error {
		tested, err := tenants.FindRevision(tx, label)
		if err != nil {
			return err
		}
		was, err := tested.Compiled()
		if err == nil && was.Digest() != current.Digest() {
			for _, change := range policy.Diff(was.WithoutReleaseGate(), current.WithoutReleaseGate()).Items {
				if change.Widens {
					changes = append(changes, "in the "+what+", "+change.Message)
				}
			}
		}
		return err
	}
	ceilings, errCeilings := ceilingsOf(tx)
	err := cmp.Or(errCeilings, widenings("policy", then.TestedAs, q.policy))
	for _, label := range then.Ceilings {
		// A ceiling is only ever replaced.
		if i := slices.IndexFunc(ceilings, func(layer policy.Layer) bool { return nameIn(layer.Name) == nameIn(label) }); i >= 0 {
			err = cmp.Or(err, widenings("ceiling", label, ceilings[i].Policy))
		}
	}
	for _, change := range report.GroundChanges(then, now) {
		// Whether a secret may be dropped is the policy's to say.
		if change.After != "" || !strings.HasPrefix(change.Name, "secret") {
			changes = append(changes, fmt.Sprintf("the %s has changed from %s to %s", change.Name, cmp.Or(change.Before, "none"), cmp.Or(change.After, "none")))
		}
	}
	return changes, err
}
