package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The steps of the control plane that a gate can hold.
const (
	StepCommand  = "command"
	StepDownload = "download"
	StepPort     = "port"
	StepStart    = "start"
	StepWiden    = "widen"
	StepDelete   = "delete"
)

var (
	stepKeys  = []string{"name", "step", "match", "approval"}
	stepKinds = []string{StepCommand, StepDownload, StepPort, StepStart, StepWiden, StepDelete}
)

// StepGate holds a step of the control plane. An empty Match is every such step.
type StepGate struct {
	Name     string   `json:"name"`
	Step     string   `json:"step"`
	Match    []string `json:"match,omitempty"`
	Approval Approval `json:"approval,omitzero"`
}

func (r *reader) steps(list *yaml.Node) (gates []StepGate) {
	for _, n := range r.sequence(list, "steps") {
		f := r.mapping(n, "a step", stepKeys...)
		if f["step"] == nil {
			r.faultAt(n.Line, "step is missing; add `step:` with one of %s", strings.Join(stepKinds, ", "))
		}
		gate := StepGate{Step: one(r, f["step"], "step", oneOf(stepKinds...)), Approval: r.approval(f["approval"])}
		switch {
		case gate.Step == StepCommand:
			gate.Match = set(r, f["match"], "match", func(text string) (string, error) { return parseText(plainCommand(text)) })
		case gate.Step == StepStart:
			gate.Match = set(r, f["match"], "match", oneOf(Tiers...))
		case f["match"] != nil && gate.Step != "":
			r.faultAt(f["match"].Line, "a %s step takes no match; remove it", gate.Step)
		}
		gate.Name = cmp.Or(one(r, f["name"], "name", parseName), gate.Step+"-"+hash(encode(gate))[:8])
		if slices.ContainsFunc(gates, func(other StepGate) bool { return other.Name == gate.Name }) {
			r.faultAt(n.Line, "there are two steps named %q; rename one", gate.Name)
		}
		gates = append(gates, gate)
	}
	slices.SortFunc(gates, func(a, b StepGate) int { return cmp.Compare(a.Name, b.Name) })
	return gates
}

var quoting = strings.NewReplacer("\\\n", "", `\`, "", `"`, "", "'", "")

// plainCommand drops what a shell would: quotes, and runs of white space.
func plainCommand(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(quoting.Replace(text))), " ")
}

// Act is something that a caller is about to do.
type Act struct {
	Kind string
	// Subject is a command's text or a session's tier. If it is empty, it cannot be known, and matches.
	Subject string
}

// HoldsOn returns the gates that hold a step. It is pure.
func HoldsOn(stack Stack, step Act) (holds []Hold) {
	subject := plainCommand(step.Subject)
	matches := func(pattern string) bool { return matchPieces(strings.Split("*"+pattern+"*", "*"), subject) }
	for _, layer := range stack {
		for _, gate := range layer.Policy.Steps {
			if gate.Step == step.Kind && (len(gate.Match) == 0 || subject == "" || slices.ContainsFunc(gate.Match, matches)) {
				holds = append(holds, gate.Approval.hold(gate.Name, layer.Name, stack.development()))
			}
		}
	}
	return holds
}

func (c *Changes) steps(before, after []StepGate) {
	same := func(gate StepGate) func(StepGate) bool {
		return func(other StepGate) bool { return string(encode(gate)) == string(encode(other)) }
	}
	for _, gate := range after {
		if !slices.ContainsFunc(before, same(gate)) {
			c.add(false, "step %q is set", gate.Name)
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, same(old)) {
			c.add(!slices.ContainsFunc(after, func(gate StepGate) bool {
				return gate.Step == old.Step && subset(old.Match, gate.Match) && gate.Approval.asStrictAs(old.Approval)
			}), "step %q is changed or removed", old.Name)
		}
	}
}
