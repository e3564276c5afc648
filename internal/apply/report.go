package apply

import (
	"fmt"
	"slices"
	"strings"
)

// Outcome sums up a plan.
type Outcome string

// The outcomes, from the gravest down. A plan has the first that applies.
const (
	OutcomeFailed     Outcome = "failed"
	OutcomePending    Outcome = "pending"
	OutcomeDrift      Outcome = "drift"
	OutcomeUnverified Outcome = "unverified"
	OutcomeInStep     Outcome = "in_step"
)

// Outcome counts what is only on the server as drift, unless the plan has run without being asked to prune.
func (p *Plan) Outcome() Outcome {
	has := func(state string) bool {
		return slices.ContainsFunc(p.Items, func(item *Item) bool { return item.State == state })
	}
	switch {
	case has(Failed):
		return OutcomeFailed
	case has(Pending):
		return OutcomePending
	case has(Planned) || has(Refused) || (has(Extra) && !p.ran):
		return OutcomeDrift
	case has(Unverified):
		return OutcomeUnverified
	default:
		return OutcomeInStep
	}
}

// Report is a plan for programs to read.
type Report struct {
	Tenant  string  `json:"tenant"`
	DryRun  bool    `json:"dry_run"`
	Outcome Outcome `json:"outcome"`
	Items   []*Item `json:"items"`
}

// Report includes the items that are in step.
func (p *Plan) Report() Report {
	return Report{Tenant: p.Tenant, DryRun: !p.ran, Outcome: p.Outcome(), Items: append([]*Item{}, p.Items...)}
}

// Lines is a plan for people to read, which only counts the items that are in step.
func (p *Plan) Lines() (lines []string) {
	counts := map[string]int{}
	for _, item := range p.Items {
		if counts[item.State]++; item.State != Unchanged {
			lines = append(lines, item.lines()...)
		}
	}
	var totals []string
	for _, state := range []string{Planned, Applied, Pending, Refused, Failed, Extra, Unmanaged, Unverified, Unchanged} {
		if counts[state] > 0 || state == Unchanged {
			totals = append(totals, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	summary := fmt.Sprintf("Tenant %s: %s.", p.Tenant, strings.Join(totals, ", "))
	if !p.ran {
		summary += " This was a dry run."
	}
	return append(lines, summary)
}

func (item *Item) lines() []string {
	words := []string{item.Action, item.Kind, item.Name}
	if item.Kind == "webhook" && item.ID != "" {
		words = append(words, "("+item.ID+")")
	}
	title := strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
	if item.Reason != "" {
		title += ": " + item.Reason
	} else if item.State == Planned && item.NeedsApproval {
		title += ": needs an owner's approval"
	}
	lines := []string{fmt.Sprintf("%-11s%s", item.State, title)}
	add := func(text string) { lines = append(lines, strings.Repeat(" ", 13)+text) }
	for _, change := range item.Changes {
		add(map[bool]string{true: "widens: "}[change.Widens] + change.Message)
	}
	if item.ApprovalID != "" {
		add("approval " + item.ApprovalID + " " + item.ApprovalURL)
	}
	if item.Secret != "" {
		add("signing secret, shown only now: " + item.Secret)
	}
	return lines
}
