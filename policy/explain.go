package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// What became of a Step.
const (
	StepMatched = "matched"
	StepMissed  = "missed"
	StepRefused = "refused" // the request could not be read as the rule needs
	StepDecided = "decided" // a layer's own result
)

// Step is one line of an explanation.
type Step struct {
	Layer string `json:"layer,omitempty"`
	Rule  string `json:"rule,omitempty"`
	// Effect is the rule's, or Gate, or else what was decided.
	Effect  string `json:"effect"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

// Explain goes through each layer's rules for the request's host, and ends each
// layer with what it decides by itself.
func Explain(stack Stack, request Request) (steps []Step) {
	s, refused := examine(request)
	if refused != nil || len(stack.granting()) == 0 {
		return []Step{{Effect: Deny, Outcome: StepRefused, Detail: Decide(stack, request).Reason}}
	}
	for _, layer := range stack {
		s.cost = 0
		for _, r := range layer.Policy.index.candidates(s.Host, nil) {
			steps = append(steps, s.explainRule(layer, r)...)
		}
		t := s.judge(layer)
		d := t.decision(s, stack)
		switch {
		case t.weight == 0:
			d.Reason = "nothing in this limit applies to " + s.String()
		case d.Effect == Allow && d.WouldDeny:
			d.Reason += ", but audit mode forwards it"
		}
		steps = append(steps, Step{layer.Name, d.Rule, d.Effect, StepDecided, d.Reason})
	}
	return steps
}

func (s *subject) explainRule(layer Layer, r *Rule) (steps []Step) {
	add := func(outcome, detail string) {
		step := Step{layer.Name, r.Name, r.Effect, outcome, detail}
		if r.Effect == "" {
			step.Effect = Gate
		}
		if !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	loose := r.Effect != Allow
	if miss := r.missesTarget(s, loose, layer.limits()); miss != "" {
		add(StepMissed, r.explainMiss(s, miss))
		return steps
	}
	for _, m := range s.messagesFor([]*Rule{r}) {
		about := ""
		if m.method != "" {
			about = fmt.Sprintf("for %q, ", strings.TrimSpace(m.method+" "+m.tool))
		} else if m.field != nil {
			about = fmt.Sprintf("for %q, ", m.field.name)
		} else if m.update != nil {
			about = fmt.Sprintf("for %q, ", m.update.Ref)
		}
		switch miss, refused := r.missesContent(s, &m, loose); {
		case refused != nil:
			add(StepRefused, fmt.Sprintf("%s%s: %.200v", about, refused.code, refused.cause))
		case miss != "":
			add(StepMissed, about+r.explainMiss(s, miss))
		default:
			add(StepMatched, about+"it matches "+r.describe())
		}
	}
	return steps
}

func (r *Rule) explainMiss(s *subject, miss string) string {
	differs := func(got string, wanted any) string { return fmt.Sprintf("the %s is %.200q, not %v", miss, got, wanted) }
	switch miss {
	case missProtocol:
		return differs(s.Channel, r.channel())
	case missScheme:
		return differs(s.Scheme, strings.Join(r.allowedSchemes(), " or "))
	case missPort:
		return fmt.Sprintf("the port is %d, not one of %v", s.Port, r.allowedPorts())
	case missMethod:
		return differs(s.Method, strings.Join(r.Methods, " or "))
	case missPath:
		if r.hasCredential() {
			return "the path differs"
		}
		return differs(s.Path, strings.Join(r.Paths, " or "))
	case missSlashes:
		return "the path has an encoded slash, and the rule does not set encoded_slashes"
	case missQuery:
		return "the query lacks the values wanted for " + strings.Join(slices.Sorted(maps.Keys(r.Query)), " and ")
	case missMCP:
		return "it is not among the rule's MCP tools and methods"
	case missGit:
		return "it is not among the rule's repositories, refs and actions"
	case missGraphQL:
		return "it is not among the rule's GraphQL fields and arguments"
	case missModel:
		return "it is not a call of the rule's models, with its features"
	default:
		return "its condition is false"
	}
}
