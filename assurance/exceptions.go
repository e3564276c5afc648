package assurance

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	longestException = 90 * 24 * time.Hour
	maxExceptions    = 100
)

// ownHold takes an owner who did not ask.
var ownHold = policy.Hold{Rule: "exception", Quorum: 1, Owner: true, Widens: true, TimeoutSeconds: 24 * 60 * 60}

type exception struct {
	store.Owned
	ID                    string `gorm:"primaryKey"`
	Policy, ApprovalID    string
	Terms                 sdk.ExceptionRequest `gorm:"serializer:json"`
	AskedBy               sdk.Actor            `gorm:"serializer:json"`
	CreatedAt, ExpiresAt  time.Time
	ApprovedAt, RemovedAt *time.Time
}

func (e *exception) show(tx *store.Tx) (_ *sdk.Exception, err error) {
	shown := &sdk.Exception{ID: e.ID, State: sdk.ExceptionActive, ExceptionRequest: e.Terms, ApprovalID: e.ApprovalID, AskedBy: e.AskedBy, CreatedAt: e.CreatedAt}
	var open bool
	switch {
	case e.RemovedAt != nil:
		shown.State = sdk.ExceptionRemoved
	case !time.Now().Before(e.ExpiresAt):
		shown.State = sdk.ExceptionExpired
	case e.ApprovedAt == nil:
		open, err = approvals.IsOpen(tx, e.ApprovalID)
		shown.State = map[bool]string{true: sdk.ExceptionPending, false: sdk.ExceptionRefused}[open]
	}
	return shown, err
}

func inForce() store.Clause {
	return store.Where("approved_at IS NOT NULL AND removed_at IS NULL AND expires_at > ?", store.Now())
}

func activeExceptions(tx *store.Tx) (active []sdk.Exception, _ error) {
	rows, err := store.List[exception](tx, inForce(), store.OrderBy("id"))
	for _, row := range rows {
		shown, failed := row.show(tx)
		active, err = append(active, *shown), cmp.Or(err, failed)
	}
	return active, err
}

func usableExceptions(active []sdk.Exception, policyName string, r requirement) []sdk.Exception {
	return slices.DeleteFunc(slices.Clone(active), func(e sdk.Exception) bool { return r.byOperator || e.Policy != policyName })
}

// exceptionFor returns the ID of one that covers a probe, if any does.
func exceptionFor(usable []sdk.Exception, probeID string) string {
	for _, e := range usable {
		if slices.Contains(e.Probes, probeID) || slices.Contains(e.Probes, sdk.AllProbes) {
			return e.ID
		}
	}
	return ""
}

func activate(tx *store.Tx, approvalID string) error {
	_, err := store.Change[exception](tx, store.Set{"approved_at": store.Now()}, store.Where("approval_id = ?", approvalID))
	return err
}

func checkTerms(terms sdk.ExceptionRequest) error {
	for field, written := range map[string]string{"owner": terms.Owner, "reason": terms.Reason, "removal_condition": terms.RemovalCondition} {
		if err := tenants.CheckLine(field, written); err != nil || strings.TrimSpace(written) == "" {
			return cmp.Or(err, error(problem.Invalid(field, "is required")))
		}
	}
	for _, id := range terms.Probes {
		if len(id) > 300 || tenants.CheckLine("probes", id) != nil || (id != sdk.AllProbes && (!strings.Contains(id, "/") || !probes.Exists(id))) {
			return problem.Invalid("probes", "%.100q is not the ID of a probe, such as egress/udp", id)
		}
	}
	if left := time.Until(terms.ExpiresAt); left <= 0 || left > longestException {
		return problem.Invalid("expires_at", "must be in the future, and within 90 days")
	} else if !policy.StoredName.MatchString(terms.Policy) {
		return problem.Invalid("policy", "%.100q is not the name of a stored policy", terms.Policy)
	}
	return nil
}

// holdsOn adds the gates on widening, which an exception is.
func holdsOn(tx *store.Tx, policyName string) ([]policy.Hold, error) {
	current, err := tenants.CurrentRevision(tx, policyName)
	if current == nil {
		return nil, cmp.Or(err, error(problem.Invalid("policy", "there is no policy %q", policyName)))
	}
	p, errPolicy := current.Compiled()
	ceilings, err := ceilingsOf(tx)
	if err := cmp.Or(errPolicy, err); err != nil {
		return nil, err
	} else if requirementOn(ceilings, p).byOperator {
		return nil, problem.New(sdk.CodeForbidden, "the operator's ceiling requires this report, so the tenant cannot make an exception")
	}
	stack := append(policy.Stack{{Name: current.Layer().Name, Policy: p}}, ceilings...)
	return append(policy.HoldsOn(stack, policy.Act{Kind: policy.StepWiden}), ownHold), nil
}

// RequestException puts an exception before the tenant's owners.
func (s *Service) RequestException(ctx context.Context, caller *tenants.Caller, terms sdk.ExceptionRequest, idempotencyKey string) (*sdk.Exception, error) {
	if err := cmp.Or(caller.Require(sdk.ActionPoliciesWrite), checkTerms(terms)); err != nil {
		return nil, err
	}
	fresh := &exception{ID: ids.New("exc"), Policy: terms.Policy, Terms: terms, AskedBy: *caller.Actor(), CreatedAt: store.Now(), ExpiresAt: store.Time(terms.ExpiresAt)}
	return store.Commit(ctx, s.db, caller.Scope(), func(tx *store.Tx) (*sdk.Exception, error) {
		errLock := tenants.LockActive(tx)
		holds, err := holdsOn(tx, terms.Policy)
		if err := cmp.Or(errLock, err, store.RequireRoom[exception](tx, "exceptions in force", maxExceptions, inForce())); err != nil {
			return nil, err
		}
		row, err := store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, terms, func() (_ *exception, err error) {
			fresh.ApprovalID, err = s.Sessions.Approvals.AskIn(tx, &approvals.Wanted{
				Subject: approvals.Subject{Holder: tenants.Holder{IdentityID: caller.ID}}, Kind: sdk.KindException, Holds: holds, Asker: caller, Exact: fresh.ID,
				Action: sdk.Action{Summary: "let sessions of " + terms.Policy + " start without " + few(terms.Probes), Fields: []sdk.Field{
					{Name: "probes", Value: strings.ReplaceAll(strings.Join(terms.Probes, ", "), sdk.AllProbes, "* (every probe, and a missing report)")},
					{Name: "until", Value: terms.ExpiresAt.UTC().Format(time.RFC3339)}, {Name: "owner", Value: terms.Owner},
					{Name: "reason", Value: terms.Reason}, {Name: "removed when", Value: terms.RemovalCondition},
				}},
			})
			if err != nil {
				return nil, err
			}
			deed := caller.Deed("exception.request", map[string]any{"id": fresh.ID, "approval_id": fresh.ApprovalID, "request": terms})
			return fresh, cmp.Or(store.Insert(tx, fresh), s.Tenants.Evidence.Append(tx, deed))
		})
		if err != nil {
			return nil, err
		}
		return row.show(tx)
	})
}

// ListExceptions returns a page of exceptions in any state.
func (s *Service) ListExceptions(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Exception], error) {
	return read(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.Exception], error) {
		return store.PageOf(tx, paging, func(e *exception) (string, *sdk.Exception, error) {
			shown, err := e.show(tx)
			return e.ID, shown, err
		})
	})
}

// RemoveException only takes away, so whoever can ask for one can end one.
func (s *Service) RemoveException(ctx context.Context, caller *tenants.Caller, id string) error {
	change := tenants.Change{Type: "exception.remove", ID: id, Narrows: new(true)}
	_, err := tenants.Administer(ctx, s.Tenants, caller, sdk.ActionPoliciesWrite, change, func(tx *store.Tx) (none struct{}, _ error) {
		row, err := store.Find[exception](tx, "exception", id)
		if err != nil {
			return none, err
		}
		row.RemovedAt = cmp.Or(row.RemovedAt, new(store.Now()))
		return none, cmp.Or(store.Write(tx, row, "removed_at"), s.Sessions.Approvals.Void(tx, store.ByID(row.ApprovalID), "the exception was removed"))
	})
	return err
}
