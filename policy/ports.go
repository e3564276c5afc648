package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// PortGrant lets ports in the sandbox be reached from outside.
type PortGrant struct {
	// Port is a number, or a range such as 3000-3999.
	Port string `json:"port"`
	// Public allows links that need no token.
	Public bool `json:"public,omitempty"`
}

func parsePortRange(text string) (from, to uint16, _ error) {
	first, last, ranged := strings.Cut(text, "-")
	if !ranged {
		last = first
	}
	from, errFrom := parsePort(strings.TrimSpace(first))
	to, err := parsePort(strings.TrimSpace(last))
	if err = cmp.Or(errFrom, err); err == nil && from > to {
		err = errors.New("a range goes from the lower port to the higher")
	}
	return from, to, err
}

func canonicalPorts(text string) (string, error) {
	from, to, err := parsePortRange(text)
	if from == to {
		return fmt.Sprint(from), err
	}
	return fmt.Sprintf("%d-%d", from, to), err
}

// grants keeps an empty list apart from none, since in a limit it forbids all.
func grants[Grant any](r *reader, list *yaml.Node, key, main string, read func(fields) Grant, others ...string) []Grant {
	if list == nil {
		return nil
	}
	items, all := []*yaml.Node{list}, []Grant{}
	if list.Kind != yaml.ScalarNode {
		items = r.sequence(list, key)
	}
	for _, n := range items {
		f := fields{main: n}
		if n.Kind != yaml.ScalarNode {
			if f = r.mapping(n, "an entry of "+key, append(others, main)...); f[main] == nil {
				r.faultAt(n.Line, "an entry of %s needs a %s", key, main)
			}
		}
		all = append(all, read(f))
	}
	return normalGrants(all)
}

func normalGrants[Grant any](all []Grant) []Grant {
	slices.SortFunc(all, func(a, b Grant) int { return slices.Compare(encode(a), encode(b)) })
	return slices.CompactFunc(all, func(a, b Grant) bool { return slices.Equal(encode(a), encode(b)) })
}

func (r *reader) ports(list *yaml.Node, tier string) []PortGrant {
	return grants(r, list, "ports", "port", func(f fields) PortGrant {
		grant := PortGrant{one(r, f["port"], "port", canonicalPorts), one(r, f["public"], "public", parseBool)}
		if grant.Public && tier != "" && tier != TierDevelopment {
			r.faultAt(f["public"].Line, "the %s tier forbids public ports; remove public, and hand out a link's token", tier)
		}
		return grant
	}, "public")
}

func (g PortGrant) covers(other PortGrant) bool { //nolint:unused // through a type parameter
	from, to, _ := parsePortRange(g.Port)
	first, last, _ := parsePortRange(other.Port)
	return from <= first && last <= to && (g.Public || !other.Public)
}

// refusing names a layer whose grants do not cover what is wanted, or is empty. A limit that lists none has no say.
func refusing[Grant interface{ covers(Grant) bool }](s Stack, of func(*Policy) []Grant, wanted Grant) string {
	if len(s.granting()) == 0 {
		return "(none)"
	}
	for _, layer := range s {
		listed := of(layer.Policy)
		if (listed != nil || !layer.limits()) && !slices.ContainsFunc(listed, func(g Grant) bool { return g.covers(wanted) }) {
			return cmp.Or(layer.Name, "(unnamed)")
		}
	}
	return ""
}

// CheckPort says why a port may not be reached, if it may not.
func (s Stack) CheckPort(port uint16, public bool) error {
	layer := refusing(s, func(p *Policy) []PortGrant { return p.Ports }, PortGrant{fmt.Sprint(port), public})
	switch {
	case layer == "":
		return nil
	case public:
		return fmt.Errorf("the policy %s does not make port %d public; it needs `ports: [{port: %[2]d, public: true}]`", layer, port)
	default:
		return fmt.Errorf("the policy %s does not open port %d; it needs `ports: [%[2]d]`, or --allow port:%[2]d", layer, port)
	}
}

func diffGrants[Grant interface{ covers(Grant) bool }](c *Changes, key string, limit bool, before, after []Grant) {
	if string(encode(before)) == string(encode(after)) {
		return
	}
	widens := slices.ContainsFunc(after, func(g Grant) bool {
		return !slices.ContainsFunc(before, func(old Grant) bool { return old.covers(g) })
	})
	if limit && (before == nil || after == nil) {
		widens = after == nil
	}
	c.add(widens, "%s change from %s to %s", key, describeGrants(before), describeGrants(after))
}

func describeGrants[Grant any](all []Grant) string {
	if all == nil {
		return "unset"
	}
	return string(encode(all))
}
