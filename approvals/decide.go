package approvals

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// releaseWindow is how long an approved action has to come again.
const releaseWindow = 10 * time.Minute

// relayable are the kinds that an end customer can decide. The rest change the tenant's own rules.
var relayable = []string{sdk.KindRequest, sdk.KindQuestion, policy.StepCommand, policy.StepDownload}

// decide runs one person's vote on an approval that is open.
func (s *Service) decide(ctx context.Context, caller *tenants.Caller, id string, decision sdk.Decision,
	apply func(*store.Tx, *approval, *sdk.Vote, *tenants.Decider) error) (*sdk.Approval, error) {
	person, err := s.Tenants.Decider(ctx, caller, decision.PersonToken)
	switch {
	case err != nil:
		return nil, err
	case strings.Contains(decision.Reason, "\x00"):
		return nil, problem.Invalid("reason", "must not contain a NUL")
	case person.RelayedBy != "" && decision.Digest == "":
		return nil, problem.Invalid("digest", "is required with person_token, so that the decision is about what the person saw")
	}
	var refusal error
	shown, err := store.Commit(ctx, s.Tenants.DB, caller.Scope(), func(tx *store.Tx) (*sdk.Approval, error) {
		errLock := tenants.Lock(tx)
		a, err := store.Find[approval](tx, "approval", id, brief)
		if err := cmp.Or(errLock, err, tenants.RequireStanding(tx, person.ID)); err != nil {
			return nil, err
		}
		gates, err := a.gatesFor(tx, person)
		if err != nil {
			return nil, err
		} else if decision.Digest != "" && decision.Digest != a.Digest {
			return nil, problem.New(sdk.CodeConflict, "the digest is not that of %s; look at it again", a.ID)
		}
		// That it has just expired or become void is committed too.
		if err := s.settle(tx, a); err != nil || a.ClosedAt != nil {
			refusal = problem.New(sdk.CodeConflict, "the approval is %s already. %s", a.State, a.Message)
			return nil, err
		}
		vote := &sdk.Vote{PersonID: person.ID, Name: person.Name, Reason: decision.Reason, Gates: gates, RelayedBy: person.RelayedBy, Time: store.Now()}
		if err := apply(tx, a, vote, person); err != nil {
			return nil, err
		}
		return s.showTo(tx, caller, a)
	})
	return shown, cmp.Or(err, refusal)
}

// gatesFor returns the gates that a person's vote counts for, or why there are none.
func (a *approval) gatesFor(tx *store.Tx, person *tenants.Decider) (gates []int, _ error) {
	owner, _, errOwner := tenants.PersonBehind(tx, a.IdentityID)
	askersOwner, _, err := tenants.PersonBehind(tx, cmp.Or(a.AskerID, a.IdentityID))
	owns := person.ID == owner || person.ID == askersOwner
	var why string
	for i, gate := range a.Gates {
		switch {
		case a.Drill:
			why = "this is part of an assurance run, which decides it by itself"
		case person.RelayedBy != "" && (!person.IsCustomer(a.Customer) || !slices.Contains(relayable, a.Kind)):
			why = "a relayed decision counts only for a request, command, download or question of the person's own customer"
		case person.ID == a.AskerID:
			why = "whoever asks cannot decide"
		case owns && !gate.Owner:
			why = "the gate " + gate.Rule + " does not let the task's owner decide"
		case person.ID != owner && !person.Approver:
			why = "this needs " + sdk.ActionApprovalsDecide + ", which approvers and owners have"
		case gate.Widens && !person.MayWiden:
			why = "this goes beyond the policy, so it takes one of the tenant's owners"
		case gate.Groups != nil && !slices.ContainsFunc(gate.Groups, func(group string) bool { return slices.Contains(person.Groups, group) }):
			why = "the gate " + gate.Rule + " needs someone in " + strings.Join(gate.Groups, " or ")
		default:
			gates = append(gates, i)
		}
	}
	if err := cmp.Or(errOwner, err); err != nil || gates != nil {
		return gates, err
	}
	return nil, problem.New(sdk.CodeForbidden, "%s", why)
}

func (a *approval) hasQuorum() bool {
	for i, gate := range a.Gates {
		var votes int64
		for _, vote := range a.Votes {
			if slices.Contains(vote.Gates, i) {
				votes++
			}
		}
		if votes < gate.Quorum {
			return false
		}
	}
	return true
}

// Approve adds one person's approval.
func (s *Service) Approve(ctx context.Context, caller *tenants.Caller, id string, consent sdk.Consent) (*sdk.Approval, error) {
	if consent.Grant == sdk.GrantOnce && consent.Seconds != 0 {
		return nil, problem.Invalid("seconds", "is only for a standing grant")
	}
	return s.decide(ctx, caller, id, consent.Decision, func(tx *store.Tx, a *approval, vote *sdk.Vote, person *tenants.Decider) error {
		if vote.Approves, vote.Grant = true, cmp.Or(consent.Grant, sdk.GrantOnce); consent.Seconds != 0 {
			vote.Grant, vote.Until = sdk.GrantStanding, vote.Time.Add(time.Duration(consent.Seconds)*time.Second)
		}
		switch {
		case a.State != sdk.ApprovalPending:
			return problem.New(sdk.CodeConflict, "the approval is %s already", a.State)
		case slices.ContainsFunc(a.Votes, func(earlier sdk.Vote) bool { return earlier.PersonID == person.ID }):
			return problem.New(sdk.CodeConflict, "you have approved this already; it waits for someone else")
		case vote.Grant == sdk.GrantStanding && a.ScopeDigest == "":
			return problem.Invalid("grant", "a %s can only be approved once", a.Kind)
		case a.Kind == sdk.KindQuestion && strings.TrimSpace(vote.Reason) == "":
			return problem.Invalid("reason", "is the answer to the question, and is required")
		}
		var err error
		if a.Votes = append(a.Votes, *vote); a.hasQuorum() {
			err = s.grant(tx, a)
		}
		return cmp.Or(err, s.save(tx, a), s.Tenants.Evidence.Append(tx, a.voteRecord("approval.approve", person, vote)))
	})
}

// grant gives the least that any of the voters did.
func (s *Service) grant(tx *store.Tx, a *approval) (err error) {
	switch a.Kind {
	case sdk.KindQuestion:
		a.close(sdk.ApprovalAnswered, a.Votes[len(a.Votes)-1].Reason)
		return nil
	case sdk.KindException:
		a.close(sdk.ApprovalConsumed, "")
		return s.Excepted(tx, a.ID)
	}
	// A proposal comes again with a pipeline's next run, so it keeps its own deadline if that is later.
	proposal := a.Kind == policy.StepWiden && slices.ContainsFunc(a.Gates, func(gate sdk.Gate) bool { return gate.Widens })
	if window := store.Now().Add(releaseWindow); !proposal || window.After(a.ExpiresAt) {
		a.ExpiresAt = window
	}
	a.State = sdk.ApprovalApproved
	if !slices.ContainsFunc(a.Votes, func(vote sdk.Vote) bool { return vote.Grant != sdk.GrantStanding }) {
		var footing Footing
		footing, err = s.Footing(tx, a.SessionID)
		a.State, a.ExpiresAt = sdk.ApprovalStanding, footing.TaskEnds
		for _, vote := range a.Votes {
			a.ExpiresAt = tenants.Earliest(a.ExpiresAt, cmp.Or(vote.Until, a.ExpiresAt))
		}
	}
	if a.Kind == sdk.KindAccess {
		err = cmp.Or(err, s.Tenants.RulesChanged(tx, tenants.Affected{TaskID: a.TaskID}))
	}
	return err
}

// Deny closes an approval, even one that has been granted and is still open. One person is
// enough. also commits with the denial.
func (s *Service) Deny(ctx context.Context, caller *tenants.Caller, id string, decision sdk.Decision,
	also func(tx *store.Tx, taskID string, by *sdk.Actor) error) (*sdk.Approval, error) {
	return s.decide(ctx, caller, id, decision, func(tx *store.Tx, a *approval, vote *sdk.Vote, person *tenants.Decider) error {
		errStreams := s.cutStreams(tx, a)
		a.Votes = append(a.Votes, *vote)
		a.close(sdk.ApprovalDenied, vote.Reason)
		s.Tenants.Evidence.Note(tx, a.voteRecord("approval.deny", person, vote))
		return cmp.Or(errStreams, s.save(tx, a), also(tx, a.TaskID, &person.Actor))
	})
}

func (a *approval) voteRecord(kind string, person *tenants.Decider, vote *sdk.Vote) evidence.Draft {
	return a.draft(kind, &person.Actor, map[string]any{"id": a.ID, "digest": a.Digest, "state": a.State, "vote": vote})
}
