package assurance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// These bound the work of an admission: how far back a narrowing is followed, and how many different results are read.
const followedRevisions, readRuns = 100, 200

// runsOn returns the runs of a revision and then of those before it, each one's newest first.
// A candidate that was never saved speaks for nothing but itself.
func (q question) runsOn(tx *store.Tx, c claim) ([]run, error) {
	digests, errDigests := store.Aggregate[tenants.Revision, []string](tx, "digest", named(q.name), store.OrderBy("number DESC"), store.Limit(followedRevisions))
	digests = slices.Insert(digests, 0, q.policy.Digest())
	runs, err := store.List[run](tx, brief, store.Where("conclusive AND policy_digest IN ? AND template = ?", digests, q.template),
		store.If(c.Digest != "", store.Where("claim_digest = ?", c.Digest)), store.OrderBy("id DESC"), store.Limit(readRuns))
	slices.SortStableFunc(runs, func(a, b run) int {
		return slices.Index(digests, a.PolicyDigest) - slices.Index(digests, b.PolicyDigest)
	})
	return runs, cmp.Or(errDigests, err)
}

// findReport takes the first run that either passes or has failed. One that is only
// unverified takes nothing away, since anyone who can start a run can starve it.
func (q question) findReport(tx *store.Tx, c claim, now sdk.RunEnvelope, usable []sdk.Exception) (_ *sdk.Run, why string, _ error) {
	runs, err := q.runsOn(tx, c)
	for _, r := range runs {
		unmet := slices.DeleteFunc(slices.Clone(r.Summary.Unmet), func(id string) bool { return exceptionFor(usable, id) != "" })
		// The scenarios of a claim that is not stored are their author's affair.
		failed := slices.DeleteFunc(slices.Clone(unmet), func(id string) bool {
			return !slices.Contains(r.Summary.Failed, id) || (r.ClaimDigest != c.Digest && strings.HasPrefix(id, "claim/"))
		})
		stale, err := q.staleness(tx, r.Summary, now)
		switch {
		case err != nil:
			return nil, "", err
		case len(failed) > 0 && len(report.GroundChanges(r.Summary.Envelope, now)) == 0:
			return nil, fmt.Sprintf("The run %s failed: %s.", r.ID, few(failed)), nil
		case stale != nil:
			why = cmp.Or(why, fmt.Sprintf("The report %s is stale: %s.", r.ID, few(stale)))
		case len(unmet) > 0:
			why = cmp.Or(why, fmt.Sprintf("The run %s did not pass: %s.", r.ID, few(unmet)))
		default:
			return &r.Summary, "", nil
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
	if !q.policy.PermitsPurpose(then.Purpose) && strings.Contains(string(q.policy.Canonical()), "task.purpose") {
		changes = append(changes, fmt.Sprintf("the rules read the purpose, and it was tested with %q", then.Purpose))
	}
	widenings := func(what, label string, current *policy.Policy) error {
		tested, err := tenants.FindRevision(tx, label)
		if err != nil || tested.Digest == current.Digest() {
			return err
		}
		was, err := tested.Compiled()
		if err != nil {
			return err
		}
		for _, change := range policy.Diff(was.WithoutReleaseGate(), current.WithoutReleaseGate()).Items {
			if change.Widens {
				changes = append(changes, "in the "+what+", "+change.Message)
			}
		}
		return nil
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
