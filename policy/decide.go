package policy

import (
	"errors"
	"fmt"
	"slices"
)

// Decide says what to do with a request. It is pure.
func Decide(stack Stack, request Request) Decision {
	if len(stack.granting()) == 0 {
		return Decision{Effect: Deny, Code: CodeNoRule, Reason: "there is no policy that could allow anything", Level: LevelDestination}
	}
	s, refused := examine(request)
	if refused != nil {
		return Decision{Effect: Deny, Code: refused.code, Reason: refused.cause.Error(), Level: LevelRequest}
	}
	var all tally
	for _, layer := range stack {
		all.add(s.judge(layer))
	}
	return all.decision(s, stack)
}

// ReadsHeaders reports whether a rule or a gate about the host has a condition on headers.
func ReadsHeaders(stack Stack, host string) bool {
	return slices.ContainsFunc(stack, func(layer Layer) bool {
		return slices.ContainsFunc(slices.Concat(layer.Policy.Rules, layer.Policy.Gates), func(r Rule) bool {
			return r.condition != nil && r.condition.headers && r.hasHost(host)
		})
	})
}

// A weight orders causes. The heaviest decides.
type weight int

const (
	passed    weight = iota + 1 // by a limit
	allowed                     // by a layer that grants
	audited                     // denied, but for audit mode
	held                        // by a gate
	missing                     // no rule
	bounded                     // no rule in a limit, so that one in the policy would not help
	failed                      // a rule's condition
	forbidden                   // by a deny rule, or for the task's purpose
	ambiguous                   // which audit mode does not lift
)

type cause struct {
	weight  weight
	code    string
	layer   string
	rule    *Rule
	message *message
	err     error
}

// tally is what some rules have made of a request.
type tally struct {
	cause
	depth     int
	marks     []string
	gates     []cause
	wouldDeny bool
}

func (t *tally) weigh(c cause) {
	if c.weight > t.weight {
		t.cause = c
	}
}

func (t *tally) add(other tally) {
	t.weigh(other.cause)
	t.depth = max(t.depth, other.depth)
	t.marks = append(t.marks, other.marks...)
	for _, gate := range other.gates {
		if !slices.ContainsFunc(t.gates, func(known cause) bool { return known.rule == gate.rule && known.layer == gate.layer }) {
			t.gates = append(t.gates, gate)
		}
	}
	t.wouldDeny = t.wouldDeny || other.wouldDeny
}

// judge decides one layer, in which every message of a batch must pass by itself.
func (s *subject) judge(layer Layer) (t tally) {
	s.cost = 0
	var rules, markers []*Rule
	for _, r := range layer.Policy.index.candidates(s.Host, s.path) {
		if r.missesTarget(s, r.Effect != Allow, layer.limits()) == "" {
			rules = append(rules, r)
		}
		if len(r.Marks) > 0 && r.missesTarget(s, true, false) == "" {
			markers = append(markers, r)
		}
		// Whatever else allows it, or calls would go unrecorded.
		if r.Model != nil && s.Channel == ChannelWebSocket && s.callFormat() != "" && r.missesTarget(s, true, false) == "" {
			t.weigh(cause{weight: ambiguous, code: CodeInspectionRequired, layer: layer.Name, rule: r, err: errUnseen})
		}
	}
	messages := s.messagesFor(rules, markers)
	for i := range messages {
		t.add(s.judgeMessage(layer, rules, &messages[i]))
	}
	if s.cost > maxLayerCost {
		t.weigh(cause{weight: ambiguous, code: CodeConditionError, layer: layer.Name, err: errLayerCost})
	}
	// A mark is earned when in doubt, or a broader rule would be a way round it.
	for _, r := range markers {
		for i := range messages {
			if miss, refused := r.missesContent(s, &messages[i], true); miss == "" || refused != nil {
				t.marks = append(t.marks, r.Marks...)
				break
			}
		}
	}
	return t
}

func (s *subject) judgeMessage(layer Layer, rules []*Rule, m *message) (t tally) {
	p, limit := layer.Policy, layer.limits()
	weigh := func(w weight, code string, r *Rule, err error) {
		if p.Audits() && !limit && w >= missing && w < ambiguous {
			w, t.wouldDeny = audited, true
		}
		t.weigh(cause{w, code, layer.Name, r, m, err})
	}
	if !p.PermitsPurpose(s.Task.Purpose) {
		weigh(forbidden, CodeWrongPurpose, nil, fmt.Errorf("the task's purpose %.100q is not one of %q", s.Task.Purpose, p.Purposes))
	}
	granted := limit && !p.allows
	for _, r := range rules {
		miss, refused := r.missesContent(s, m, r.Effect != Allow)
		if !r.blindTo(s) {
			t.depth = max(t.depth, r.depth())
		}
		switch {
		case refused != nil && refused.code == CodeConditionError && r.Effect != "":
			weigh(failed, refused.code, r, refused.cause)
		case refused != nil: // a gate's error too, or audit mode would open the gate
			weigh(ambiguous, refused.code, r, refused.cause)
		case miss != "":
		case r.Effect == Deny:
			weigh(forbidden, CodeDeniedByRule, r, nil)
		case r.Effect != Allow:
			weigh(held, CodeGated, r, nil)
			t.gates = append(t.gates, cause{layer: layer.Name, rule: r})
		case limit:
			granted = true
			weigh(passed, "", r, nil)
		default:
			granted = true
			weigh(allowed, "", r, nil)
		}
	}
	if granted {
		return t
	}
	if s.path != nil {
		reachable := p.reaches(&s.Request)
		if reachable {
			t.depth = max(t.depth, 1)
		}
		// Of an unknown host, that it is unknown is the more useful thing to say.
		if s.path.encodedSlash && (reachable || p.Audits()) {
			weigh(ambiguous, CodeAmbiguousPath, nil, errEncodedSlash)
		}
	}
	if limit {
		weigh(bounded, CodeNoRule, nil, nil)
	} else {
		weigh(missing, CodeNoRule, nil, nil)
	}
	return t
}

var errEncodedSlash = errors.New("the path has an encoded slash, which only a matching rule with encoded_slashes: true allows")
