package policy

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Selectors match what a request means. A rule has at most one.
type Selectors struct {
	MCP     *MCP     `json:"mcp,omitempty"`
	Git     *Git     `json:"git,omitempty"`
	GraphQL *GraphQL `json:"graphql,omitempty"`
	Model   *Model   `json:"model,omitempty"`
}

var selectorKeys = []string{"mcp", "git", "graphql", "model"}

// kinds are the keys of the selectors that are set.
func (s Selectors) kinds() (keys []string) {
	for i, set := range []bool{s.MCP != nil, s.Git != nil, s.GraphQL != nil, s.Model != nil} {
		if set {
			keys = append(keys, selectorKeys[i])
		}
	}
	return keys
}

func (s Selectors) any() bool { return s != Selectors{} }

func (r *reader) selectors(f fields, effect string) (s Selectors) {
	// An empty one would be taken for nothing by some and for everything by others.
	open := func(key, example string, keys ...string) fields {
		given := r.mapping(f[key], key, keys...)
		if f[key].Kind == yaml.MappingNode && len(f[key].Content) == 0 {
			r.faultAt(f[key].Line, "%s needs %s", key, example)
		}
		return given
	}
	if f["mcp"] != nil {
		given := open("mcp", `tools or methods; tools: ["*"] is every tool`, "methods", "tools")
		s.MCP = &MCP{set(r, given["methods"], "methods", parseListed), set(r, given["tools"], "tools", parseListed)}
	}
	if f["git"] != nil {
		s.Git = r.git(open("git", `repos, refs or actions; refs: ["refs/*"] is every ref`, "repos", "refs", "actions"), effect)
	}
	if f["graphql"] != nil {
		s.GraphQL = r.graphQL(f["graphql"], r.mapping(f["graphql"], "graphql", "queries", "mutations", "subscriptions", "arguments"))
	}
	if f["model"] != nil {
		s.Model = r.model(open("model", `names, features or record_text; names: ["*"] is every model`, "names", "features", "record_text"), effect)
	}
	return s
}

// allowAsMuch compares those of two allow rules.
func (s Selectors) allowAsMuch(inner Selectors) bool {
	return s.MCP.contains(inner.MCP) && s.Git.contains(inner.Git) && s.GraphQL.contains(inner.GraphQL) && s.Model.contains(inner.Model)
}

// stopAsMuch compares those of two deny rules or gates.
func (s Selectors) stopAsMuch(inner Selectors) bool {
	if s.Model != nil || s.GraphQL != nil && s.GraphQL.Arguments != nil { // which such rules read otherwise than allow rules do
		return string(encode(s)) == string(encode(inner))
	}
	return slices.Equal(s.kinds(), inner.kinds()) && s.allowAsMuch(inner)
}

// covers reports whether all that the inner patterns match, the outer do.
func covers(outer, inner []string) bool {
	return !slices.ContainsFunc(inner, func(pattern string) bool { return !matchAny(outer, pattern, false) })
}

// coversAll is covers for lists in which none means any.
func coversAll(outer, inner []string) bool {
	return len(outer) == 0 || len(inner) > 0 && covers(outer, inner)
}

// lists are the selector's keys with their values, as a policy has them.
func (s Selectors) lists() map[string][]string {
	var all map[string][]string
	switch {
	case s.MCP != nil:
		all = map[string][]string{"methods": s.MCP.Methods, "tools": s.MCP.Tools}
	case s.Git != nil:
		all = map[string][]string{"repos": s.Git.Repos, "refs": s.Git.Refs, "actions": s.Git.Actions}
	case s.GraphQL != nil:
		all = map[string][]string{"queries": s.GraphQL.Queries, "mutations": s.GraphQL.Mutations, "subscriptions": s.GraphQL.Subscriptions}
		for key, values := range s.GraphQL.Arguments {
			all["arguments."+key] = values
		}
	case s.Model != nil:
		all = map[string][]string{"names": s.Model.Names, "features": s.Model.Features}
	}
	maps.DeleteFunc(all, func(_ string, values []string) bool { return len(values) == 0 })
	return all
}

// flow is empty if there is no selector.
func (s Selectors) flow() string {
	var parts []string
	lists := s.lists()
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		parts = append(parts, key+": "+flowValue(key, lists[key]))
	}
	if !s.any() {
		return ""
	}
	return s.kinds()[0] + ": {" + strings.Join(parts, ", ") + "}"
}

// missesSelector takes a message of a body that has been read. It also says whether the rule's condition is passed over.
func (r *Rule) missesSelector(s *subject, m *message, loose bool) (miss string, unconditional bool) {
	switch {
	case r.MCP != nil && !loose && m.housekeeping():
		return "", r.condition != nil && (r.condition.mcp || r.condition.json) // the condition is about calls
	case r.MCP != nil && !r.MCP.selects(m, loose):
		return missMCP, false
	case r.Git != nil && !r.Git.selects(s.writeIn(m), s.Task, r.Effect == Allow, loose):
		return missGit, false
	case r.GraphQL != nil && !r.GraphQL.selects(m.field, loose):
		return missGraphQL, false
	case r.Model != nil && !r.Model.selects(s.call(), r.Effect == Allow, loose):
		return missModel, false
	}
	return "", false
}
