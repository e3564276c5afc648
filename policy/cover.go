package policy

import (
	"maps"
	"slices"
	"strings"
)

// This file compares rules. When in doubt, one does not cover another, and two overlap.

// subset treats an empty list as everything.
func subset[T comparable](inner, outer []T) bool {
	return len(outer) == 0 || len(inner) > 0 && !slices.ContainsFunc(inner, func(item T) bool { return !slices.Contains(outer, item) })
}

// intersect treats an empty list as everything.
func intersect[T comparable](a, b []T) bool {
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}

// fallible reports whether a rule can refuse a request by failing to read it.
func (r *Rule) fallible() bool { return len(r.Query) > 0 || r.any() || r.When != "" }

// allowedPorts is for allow rules.
func (r *Rule) allowedPorts() (ports []uint16) {
	if len(r.Ports) > 0 {
		return r.Ports
	}
	for _, scheme := range r.allowedSchemes() {
		ports = append(ports, usualPort(scheme))
	}
	return ports
}

// maxCoverWork bounds the comparisons for one rule.
const maxCoverWork = 50_000

// coveredBy reports whether each host, method and path of the rule is in one of the others.
func (r *Rule) coveredBy(others []*Rule, loose bool) bool {
	if len(r.Hosts)*max(len(r.Methods), 1)*max(len(r.Paths), 1)*len(others) > maxCoverWork {
		return false
	}
	for _, host := range r.Hosts {
		for _, methods := range each(r.Methods) {
			for _, patterns := range each(r.patterns) {
				if !slices.ContainsFunc(others, func(o *Rule) bool {
					return o.hasHost(host) && subset(methods, o.Methods) && (len(o.patterns) == 0 ||
						len(patterns) > 0 && slices.ContainsFunc(o.patterns, func(p pathPattern) bool { return p.contains(patterns[0], loose) }))
				}) {
					return false
				}
			}
		}
	}
	return true
}

// each splits a list into lists of one, and keeps an empty one, which is everything.
func each[T any](items []T) [][]T {
	if len(items) == 0 {
		return [][]T{nil}
	}
	return slices.Collect(slices.Chunk(items, 1))
}

// allowsAsMuch compares two allow rules in all but hosts, methods and paths.
func (r *Rule) allowsAsMuch(inner *Rule) bool {
	for key, values := range r.Query {
		if !subset(inner.Query[key], values) {
			return false
		}
	}
	return r.Protocol == inner.Protocol && subset(inner.allowedSchemes(), r.allowedSchemes()) &&
		(len(r.Ports) == 0 && len(inner.Ports) == 0 || len(r.Ports) > 0 && subset(inner.allowedPorts(), r.Ports)) &&
		(r.EncodedSlashes || !inner.EncodedSlashes) && r.allowAsMuch(inner.Selectors) && r.conditionImpliedBy(inner)
}

// conditionImpliedBy allows for `mcp`, which changes when a condition runs.
func (r *Rule) conditionImpliedBy(other *Rule) bool {
	return r.When == "" || r.When == other.When && (r.MCP == nil) == (other.MCP == nil)
}

// readsNoMoreThan reports whether the rule can read whatever the other allows.
func (r *Rule) readsNoMoreThan(other *Rule) bool {
	for key := range r.Query {
		if other.Query[key] == nil {
			return false
		}
	}
	if r.Model != nil && (other.Model == nil || r.Model.RecordText && !other.Model.RecordText) {
		return false
	}
	return (!r.any() || slices.Equal(r.kinds(), other.kinds())) && r.conditionImpliedBy(other)
}

// stopsAsMuch compares two deny rules or gates in all but hosts, methods and paths.
// What a gate cannot read or see into is denied, so only one that reads the same stands in for it.
func (r *Rule) stopsAsMuch(inner *Rule, uninspectedAllowed bool) bool {
	if !subset(inner.Ports, r.Ports) || !subset(inner.Schemes, r.Schemes) ||
		r.Protocol != "" && r.Protocol != ChannelHTTP && r.Protocol != inner.Protocol {
		return false
	}
	if r.Effect != Deny && (inner.Effect == Deny || !r.Approval.asStrictAs(inner.Approval) || uninspectedAllowed && inner.depth() > 0 && r.depth() == 0) {
		return false
	}
	if r.Effect == Deny && !r.fallible() {
		return !inner.readsBody() || len(r.Methods) == 0 // or else a WebSocket would pass
	}
	return r.When == inner.When && maps.EqualFunc(r.Query, inner.Query, slices.Equal) && r.stopAsMuch(inner.Selectors)
}

func (s *MCP) contains(inner *MCP) bool {
	if s == nil || inner == nil {
		return s == nil
	}
	return covers(s.Methods, inner.Methods) && covers(s.callable(false), inner.callable(true))
}

// callable returns patterns for the tools that are selected.
func (s *MCP) callable(loose bool) []string {
	if len(s.Tools) == 0 && matchAny(s.Methods, toolCall, loose) {
		return []string{"*"}
	}
	return s.Tools
}

func (p pathPattern) contains(inner pathPattern, loose bool) bool {
	segments := inner.strict.sample()
	switch open, innerOpen := p.strict.open(), inner.strict.open(); {
	case innerOpen && !open:
		return false
	case open && !innerOpen:
		segments = segments[:len(segments)-1] // as in matches
	}
	if strict := p.strict.match(segments); !strict || !loose {
		return strict
	}
	return !slices.ContainsFunc(inner.loose, func(g glob) bool {
		return !slices.ContainsFunc(p.loose, func(outer glob) bool { return outer.match(g.sample()) })
	})
}

func (g glob) open() bool { return g[len(g)-1] == nil }

// sample is a path that only a wider glob matches: it has a NUL for each *,
// which only a * matches, and an empty segment for each **, which only a ** does.
func (g glob) sample() []string {
	segments := make([]string, len(g))
	for i, pieces := range g {
		segments[i] = strings.Join(pieces, "\x00")
	}
	return segments
}

// overlaps reports whether a request that an allow rule matches could match this
// rule's target, read loosely.
func (r *Rule) overlaps(allow *Rule) bool {
	if !intersect(r.Ports, allow.allowedPorts()) || !slices.ContainsFunc(r.Hosts, allow.hasHost) && !slices.ContainsFunc(allow.Hosts, r.hasHost) {
		return false
	}
	if uninspected(allow.Protocol) {
		return true
	}
	if r.Protocol != "" && r.Protocol != ChannelHTTP && r.Protocol != allow.Protocol || !intersect(r.Schemes, allow.allowedSchemes()) {
		return false
	}
	if allow.Protocol != ChannelWebSocket && !intersect(r.Methods, allow.Methods) &&
		(!slices.Contains(r.Methods, "GET") || !slices.Contains(allow.Methods, "HEAD")) {
		return false
	}
	if len(r.patterns) == 0 || len(allow.patterns) == 0 || allow.EncodedSlashes || len(r.patterns)*len(allow.patterns) > maxCoverWork {
		return true
	}
	return slices.ContainsFunc(r.patterns, func(p pathPattern) bool {
		return slices.ContainsFunc(allow.patterns, func(other pathPattern) bool { return slices.ContainsFunc(p.loose, other.loose[0].meets) })
	})
}

func (g glob) meets(other glob) bool {
	switch {
	case len(g) > 0 && g[0] == nil || len(other) > 0 && other[0] == nil:
		return true
	case len(g) == 0 || len(other) == 0:
		return len(g) == len(other)
	case len(g[0]) == 1 && len(other[0]) == 1 && g[0][0] != other[0][0]:
		return false
	default:
		return g[1:].meets(other[1:])
	}
}
