package policy

import (
	"fmt"
	"slices"
)

// ruleSet is a policy, arranged for comparing another's rules with its own.
type ruleSet struct {
	*Policy
	named  map[ruleID]*Rule
	shapes map[string][]*Rule
	grants []*Rule // the allow rules
	stops  []*Rule // the deny rules and gates
	// open is set if requests pass that no allow rule matches.
	open bool
}

func newRuleSet(p *Policy) *ruleSet {
	s := &ruleSet{Policy: p, named: map[ruleID]*Rule{}, shapes: map[string][]*Rule{}, open: p.Audits() || p.limit && !p.allows}
	for _, r := range p.index.rules {
		shape := r.shape()
		s.named[r.id()], s.shapes[shape] = r, append(s.shapes[shape], r)
		if r.Effect == Allow {
			s.grants = append(s.grants, r)
		} else {
			s.stops = append(s.stops, r)
		}
	}
	return s
}

// shape is the same for rules that match the same requests to the same effect.
func (r Rule) shape() string {
	r.Marks = nil
	return r.content()
}

func filter(rules []*Rule, keep func(*Rule) bool) (kept []*Rule) {
	for _, r := range rules {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// gains says how adding the rule could widen the policy, if it could.
func (s *ruleSet) gains(r *Rule) string {
	if r.Effect != Allow || s.limit && !s.allows || len(s.shapes[r.shape()]) > 0 ||
		r.coveredBy(filter(s.grants, func(old *Rule) bool { return old.allowsAsMuch(r) }), false) {
		return ""
	}
	return "it allows " + r.describe()
}

// loses says how the policy could be wider for lacking the rule, if it could.
func (s *ruleSet) loses(r *Rule) string {
	twins := s.shapes[r.shape()]
	overlapping := filter(s.grants, r.overlaps)
	for _, mark := range r.Marks {
		if !slices.ContainsFunc(twins, func(twin *Rule) bool { return slices.Contains(twin.Marks, mark) }) &&
			(s.open || slices.ContainsFunc(overlapping, func(allow *Rule) bool { return !allow.earns(mark, r) })) {
			return fmt.Sprintf("requests may no longer earn the mark %q", mark)
		}
	}
	switch {
	case len(twins) > 0 || len(overlapping) == 0 && !s.open:
		return ""
	case r.Effect == Allow:
		if r.fallible() && (s.open || slices.ContainsFunc(overlapping, func(allow *Rule) bool { return !r.readsNoMoreThan(allow) })) {
			return "it refused requests that it could not read, which may now pass"
		}
		return ""
	}
	uninspectedAllowed := s.open || slices.ContainsFunc(overlapping, func(allow *Rule) bool { return uninspected(allow.Protocol) })
	if r.coveredBy(filter(s.stops, func(stop *Rule) bool {
		return (stop.Effect != Deny || !s.Audits()) && stop.stopsAsMuch(r, uninspectedAllowed)
	}), true) {
		return ""
	}
	return "it stopped " + r.describe()
}

// earns reports whether whatever the rule allows earns the mark, if it did by the old rule.
// An MCP handshake is allowed without earning any.
func (r *Rule) earns(mark string, old *Rule) bool {
	return slices.Contains(r.Marks, mark) && (r.MCP == nil || old.MCP != nil && len(old.MCP.Methods)+len(old.Query) == 0 && old.When == "")
}
