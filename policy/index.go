package policy

import (
	"slices"
	"strings"
)

// index finds the rules that could match a request without looking at the others.
type index struct {
	rules  []*Rule
	byHost map[string][]int
	byPath pathNode
}

// pathNode holds the rules with a loose pattern that leads here and then ends or has a **.
type pathNode struct {
	rules    []int
	literal  map[string]*pathNode
	wildcard *pathNode
}

func (x *index) add(rule *Rule) {
	id := len(x.rules)
	x.rules = append(x.rules, rule)
	if x.byHost == nil {
		x.byHost = map[string][]int{}
	}
	for _, host := range rule.Hosts {
		key := strings.TrimPrefix(host, "*")
		x.byHost[key] = append(x.byHost[key], id)
	}
	if len(rule.patterns) == 0 {
		x.byPath.add(id, nil)
	}
	for _, pattern := range rule.patterns {
		for _, g := range pattern.loose {
			x.byPath.add(id, g)
		}
	}
}

func (n *pathNode) add(id int, g glob) {
	switch {
	case len(g) == 0 || g[0] == nil:
		n.rules = append(n.rules, id)
	case len(g[0]) > 1:
		if n.wildcard == nil {
			n.wildcard = &pathNode{}
		}
		n.wildcard.add(id, g[1:])
	default:
		if n.literal == nil {
			n.literal = map[string]*pathNode{}
		}
		if n.literal[g[0][0]] == nil {
			n.literal[g[0][0]] = &pathNode{}
		}
		n.literal[g[0][0]].add(id, g[1:])
	}
}

func (n *pathNode) collect(lists [][]int, segments []string) [][]int {
	if n == nil {
		return lists
	}
	if len(n.rules) > 0 {
		lists = append(lists, n.rules)
	}
	if len(segments) == 0 {
		return lists
	}
	return n.wildcard.collect(n.literal[segments[0]].collect(lists, segments[1:]), segments[1:])
}

func (x *index) forHost(host string) [][]int {
	lists := append(make([][]int, 0, 6), x.byHost[host], x.byHost[""])
	for i := range len(host) {
		if host[i] == '.' {
			lists = append(lists, x.byHost[host[i:]])
		}
	}
	return lists
}

// candidates returns, in the policy's order, the rules for the host or those for
// the path, whichever are fewer. The path may be nil.
func (x *index) candidates(host string, path *requestPath) []*Rule {
	lists := x.forHost(host)
	if path != nil && count(lists) > 4 {
		var forPath [][]int
		for _, segments := range path.loose {
			forPath = x.byPath.collect(forPath, segments)
		}
		if count(forPath) < count(lists) {
			lists = forPath
		}
	}
	ids := sortedSet(slices.Concat(lists...))
	rules := make([]*Rule, len(ids))
	for i, id := range ids {
		rules[i] = x.rules[id]
	}
	return rules
}

func count(lists [][]int) (total int) {
	for _, list := range lists {
		total += len(list)
	}
	return total
}
