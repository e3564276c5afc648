package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const operationQuery, operationMutation, operationSubscription = "query", "mutation", "subscription"

// GraphQL selects the top fields of operations. Arguments are by path, as in input.title.
type GraphQL struct {
	Queries       []string            `json:"queries,omitempty"`
	Mutations     []string            `json:"mutations,omitempty"`
	Subscriptions []string            `json:"subscriptions,omitempty"`
	Arguments     map[string][]string `json:"arguments,omitempty"`
}

var fieldPattern = regexp.MustCompile(`^[A-Za-z_*][\w*]{0,127}$`)

func parseField(text string) (string, error) {
	if !fieldPattern.MatchString(text) {
		return "", fmt.Errorf("%.60q is not a field's name; list them as in [viewer, repository]", text)
	}
	return text, nil
}

func (r *reader) graphQL(n *yaml.Node, f fields) *GraphQL {
	g := &GraphQL{Arguments: r.valueLists(f["arguments"], "arguments")}
	g.Queries, g.Mutations = set(r, f["queries"], "queries", parseField), set(r, f["mutations"], "mutations", parseField)
	if g.Subscriptions = set(r, f["subscriptions"], "subscriptions", parseField); f["queries"] == nil && f["mutations"] == nil && f["subscriptions"] == nil {
		r.faultAt(n.Line, `graphql needs queries, mutations or subscriptions; queries: ["*"] is every query`)
	}
	return g
}

func (g *GraphQL) names(operation string) *[]string {
	return map[string]*[]string{operationQuery: &g.Queries, operationMutation: &g.Mutations, operationSubscription: &g.Subscriptions}[operation]
}

// selects counts an argument that is no text as a match if loose, since the server may make text of it.
func (g *GraphQL) selects(f *field, loose bool) bool {
	if f == nil || !matchAny(*g.names(f.operation), f.name, loose) {
		return false
	}
	for path, wanted := range g.Arguments {
		if text, isText := valueAt(f.arguments, path).(string); isText && !matchAny(wanted, text, loose) || !isText && !loose {
			return false
		}
	}
	return true
}

func (g *GraphQL) contains(inner *GraphQL) bool {
	if g == nil || inner == nil {
		return g == nil
	}
	return covers(g.Queries, inner.Queries) && covers(g.Mutations, inner.Mutations) && covers(g.Subscriptions, inner.Subscriptions) &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(g.Arguments)), func(path string) bool { return !coversAll(g.Arguments[path], inner.Arguments[path]) })
}
