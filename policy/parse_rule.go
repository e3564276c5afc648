package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	matchKeys  = []string{"name", "host", "hosts", "port", "ports", "protocol", "scheme", "schemes", "methods", "paths", "query", "mcp", "git", "graphql", "model", "when"}
	gateKeys   = slices.Concat(matchKeys, []string{"approval"})
	ruleKeys   = slices.Concat(matchKeys, []string{"effect", "encoded_slashes", "marks", "preset"})
	presetKeys = []string{"preset", "name", "host", "hosts", "port", "ports", "scheme", "schemes", "marks", "repos", "branches", "approval", "models", "enable", "record_text"}
	channels   = []string{ChannelHTTP, ChannelWebSocket, ChannelTCP, ChannelTLS}
	// A method this close to one of these is taken for a slip, which in a deny rule would go unnoticed.
	usualMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
)

// rules reads an item of `rules`, which is several if it is a preset.
func (r *reader) rules(n *yaml.Node) []Rule {
	for i, key := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && key.Value == "preset" {
			return r.preset(n, r.mapping(n, "a preset", presetKeys...))
		}
	}
	f := r.mapping(n, "a rule", ruleKeys...)
	if len(f) > 0 && f["effect"] == nil || n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		r.faultAt(n.Line, "the rule has no effect; add `effect: allow` or `effect: deny`")
	}
	return []Rule{r.rule(n, f, cmp.Or(one(r, f["effect"], "effect", oneOf(Allow, Deny)), Deny))}
}

func (r *reader) rule(n *yaml.Node, f fields, effect string) Rule {
	rule := r.destination(n, f)
	rule.Effect, rule.Approval = effect, r.approval(f["approval"])
	rule.Protocol = one(r, f["protocol"], "protocol", oneOf(channels...))
	rule.Methods = set(r, f["methods"], "methods", parseMethod)
	rule.setPaths(set(r, f["paths"], "paths", normalPath)...)
	rule.EncodedSlashes = one(r, f["encoded_slashes"], "encoded_slashes", parseBool)
	rule.Query, rule.Selectors = r.valueLists(f["query"], "query"), r.selectors(f, effect)
	if rule.When = r.text(f["when"], "when"); rule.When != "" {
		if r.lostNegation(f["when"]) {
			r.faultAt(f["when"].Line, "YAML drops the ! that this starts with; quote the condition")
		}
		var err error
		if rule.condition, err = compileCondition(rule.When); err != nil {
			r.faultAt(f["when"].Line, "when %v", err)
		}
	}
	if r.either(f, "hosts") == nil && n.Kind == yaml.MappingNode {
		r.faultAt(n.Line, `host is missing; name one, or write host: "*" for all`)
	}
	if fault := rule.contradiction(); fault != "" {
		r.faultAt(n.Line, "%s", fault)
	}
	rule.dropDefaults()
	if rule.Name == "" {
		rule.Name = cmp.Or(effect, Gate) + "-" + hash([]byte(rule.content()))[:8]
	}
	return rule
}

// destination reads the keys that rules and presets share.
func (r *reader) destination(n *yaml.Node, f fields) Rule {
	return Rule{
		Name:    one(r, f["name"], "name", parseName),
		Hosts:   set(r, r.either(f, "hosts"), "host", CanonicalHostPattern),
		Ports:   set(r, r.either(f, "ports"), "port", parsePort),
		Schemes: set(r, r.either(f, "schemes"), "scheme", oneOf(schemeHTTPS, schemeHTTP)),
		Marks:   set(r, f["marks"], "marks", parseWord),
		line:    n.Line,
	}
}

// valueLists reads keys that each have one of some values.
func (r *reader) valueLists(n *yaml.Node, what string) map[string][]string {
	if n == nil {
		return nil
	}
	f, conditions := r.mapping(n, what), map[string][]string{}
	if n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		r.faultAt(n.Line, "%s is empty; give a key or remove it", what)
	}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		if _, err := parseText(key); err != nil {
			r.faultAt(f[key].Line, "%s: %v", what, err)
			continue
		}
		conditions[key] = set(r, f[key], what+"."+key, parseText)
	}
	return conditions
}

// contradiction finds a part of the rule that could never take effect.
func (r *Rule) contradiction() string {
	switch {
	case len(r.kinds()) > 1:
		return "a request is only one of " + strings.Join(r.kinds(), " and ") + "; write a rule for each"
	case r.Effect == Deny && (len(r.Marks) > 0 || r.EncodedSlashes):
		return "marks and encoded_slashes mean nothing in a deny rule; remove them"
	case uninspected(r.Protocol) && (r.depth() > 0 || len(r.Schemes) > 0 || r.EncodedSlashes):
		return "the gateway cannot see into " + r.Protocol + "; keep only host and port, or remove protocol"
	case r.Effect != Allow:
		return ""
	case r.Protocol == ChannelTCP && len(r.Ports) == 0:
		return "a tcp rule needs a port"
	case r.Protocol == ChannelWebSocket && r.readsBody():
		return "the gateway does not read WebSocket messages; remove what reads the body from the rule"
	case r.condition != nil && len(r.condition.marks) > 0:
		return "an allow rule cannot read task.marks, because a mark only takes access away; use a deny rule or a gate"
	default:
		return ""
	}
}

// dropDefaults makes a rule that spells its defaults out equal to one that does not.
func (r *Rule) dropDefaults() {
	if r.Effect != Allow {
		return
	}
	if r.Protocol == ChannelHTTP {
		r.Protocol = ""
	}
	if schemes := r.allowedSchemes(); r.Protocol != ChannelTCP && len(schemes) == 1 && slices.Equal(r.Ports, []uint16{usualPort(schemes[0])}) {
		r.Ports = nil
	}
	if slices.Equal(r.Schemes, onlyHTTPS) {
		r.Schemes = nil
	}
}

// setPaths takes patterns in their normal form.
func (r *Rule) setPaths(paths ...string) {
	r.Paths, r.patterns = sortedSet(paths), nil
	for _, text := range r.Paths {
		pattern, _, _ := parsePathPattern(text)
		r.patterns = append(r.patterns, pattern)
	}
}

func normalPath(text string) (string, error) {
	_, normal, err := parsePathPattern(text)
	if err == nil && normal != text {
		_, _, err = parsePathPattern(normal) // escaping can make it too long
	}
	if err != nil {
		return "", fmt.Errorf("%.100q %w", text, err)
	}
	return normal, nil
}

func parseMethod(text string) (string, error) {
	method := strings.ToUpper(text)
	if !plainMethod(method) {
		return "", fmt.Errorf("%.40q is not a method; list them as in [GET, POST], or remove the key for all", text)
	}
	if !slices.Contains(usualMethods, method) {
		for _, usual := range usualMethods {
			if distance(method, usual) == 1 || slices.Equal(slices.Sorted(slices.Values([]byte(method))), slices.Sorted(slices.Values([]byte(usual)))) {
				return "", fmt.Errorf("there is no method %q; %s", text, didYouMean(usual))
			}
		}
	}
	return method, nil
}

func parseListed(text string) (string, error) {
	if strings.Contains(text, ",") {
		return "", fmt.Errorf("%.60q has a comma; list names as in [a, b]", text)
	}
	return parseText(text)
}

func parsePort(text string) (uint16, error) {
	port, err := wholeNumber(65535)(text)
	return uint16(port), err
}
