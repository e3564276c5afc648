package ui

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) approvals() templ.Component {
	filter := sdk.ApprovalFilter{State: cmp.Or(v.field("state"), sdk.ApprovalPending)}
	if filter.State == "all" {
		filter.State = ""
	}
	return v.approvalsPage(got(v.Sessions.Approvals.List(v.ctx, v.caller, filter, v.paging()))(v))
}

func (v *visit) approval() templ.Component {
	return v.approvalPage(got(v.Sessions.Approvals.Get(v.ctx, v.caller, v.id(), 0))(v))
}

// approvalState never changes the action or the buttons in place.
func (v *visit) approvalState() templ.Component {
	a := got(v.Sessions.Approvals.Get(v.ctx, v.caller, v.id(), time.Nanosecond))(v) // any wait leaves out the recent records
	if v.err == nil && a.State != v.field("seen") {
		return v.then()
	}
	return standing(a)
}

// decide insists on the digest, so that it is about the action that was on the screen.
func (v *visit) decide() templ.Component {
	decision := sdk.Decision{Reason: document(v.field("reason")), Digest: v.field("digest")}
	if decision.Digest == "" {
		v.ok(problem.Invalid("digest", "is required"))
	}
	switch choice := v.field("choice"); choice {
	case sdk.GrantOnce, sdk.GrantStanding:
		if consent := (sdk.Consent{Decision: decision, Grant: choice, Seconds: either(choice == sdk.GrantOnce, 0, v.number("seconds"))}); v.valid(consent) {
			got(v.Sessions.Approve(v.ctx, v.caller, v.id(), consent))(v)
		}
	case "deny", "kill":
		if denial := (sdk.Denial{Decision: decision, Kill: either(choice == "kill", sdk.ModeQuarantine, "")}); v.valid(denial) {
			got(v.Sessions.Deny(v.ctx, v.caller, v.id(), denial))(v)
		}
	default:
		v.ok(problem.Invalid("choice", "must be once, standing, deny or kill"))
	}
	return v.then()
}

var approvalTitles = map[string]string{
	sdk.KindRequest: "Send this request?", sdk.KindAccess: "Allow this access?", sdk.KindQuestion: "The agent has a question",
	sdk.KindException:  "Make an exception to a release gate?",
	policy.StepCommand: "Run this command?", policy.StepDownload: "Let this out of the sandbox?", policy.StepStart: "Start this session?",
	policy.StepPort: "Open this port?", policy.StepWiden: "Widen this policy?", policy.StepDelete: "Delete this?",
}

func gateTerms(gates []sdk.Gate) string {
	var all []string
	for _, gate := range gates {
		terms := gate.Rule + either(gate.Layer == "", "", " in "+short(gate.Layer))
		if gate.Quorum > 1 || gate.Groups != nil {
			terms += ", needs " + figure(gate.Quorum) + " of " + joined(gate.Groups, "the approvers")
		}
		all = append(all, terms)
	}
	return strings.Join(all, "; ")
}

func pairsOf(fields []sdk.Field) (pairs []string) {
	for _, field := range fields {
		pairs = append(pairs, line(field.Name), cmp.Or(field.Value, "(empty)"))
	}
	return pairs
}

func (v *visit) hasVoted(a *sdk.Approval) bool {
	return slices.ContainsFunc(a.Votes, func(vote sdk.Vote) bool { return vote.PersonID == v.caller.ID })
}

// stateOf says approved for what was approved and used.
func stateOf(a sdk.Approval) string {
	return either(a.State == sdk.ApprovalConsumed, sdk.ApprovalApproved, a.State)
}

// atAGlance is whether all of an action fits a phone's screen or so. Only then do the buttons follow the reader:
// padding could otherwise push the part that matters out of sight.
func atAGlance(action sdk.Action) bool {
	all := strings.Join(append(pairsOf(action.Fields), action.Summary, indented([]byte(action.Body)), action.AgentWords), " ")
	return !action.Partial && len(all) <= 600 && strings.Count(all, "\n") <= 10
}
