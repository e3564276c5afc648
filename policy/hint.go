package policy

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
)

func (s *subject) hint(m *message) *Hint {
	rule := s.exactRule()
	rule.include(s, m)
	hint := &Hint{}
	if rule.writable() {
		hint.Rule = rule.flow()
	}
	name, host := s.preset(true)
	switch {
	case rule.any() && rule.MCP == nil: // the policy has a rule of this kind, which a whole host would undo
	case name != "" && host != "":
		hint.Preset, hint.Allow = name, name+":"+host
	case name != "":
		hint.Preset, hint.Allow = name, name
	case s.Channel != ChannelHTTP || s.Scheme != schemeHTTPS || s.path.encodedSlash:
	case s.Port == 443 && strings.Contains(s.Host, "."):
		hint.Allow = s.Host
	default:
		hint.Allow = net.JoinHostPort(s.Host, strconv.Itoa(int(s.Port)))
	}
	return hint
}

// exactRule allows the request and as little else as a rule without conditions can.
func (s *subject) exactRule() Rule {
	r := Rule{Effect: Allow, Hosts: []string{s.Host}, Protocol: s.Channel, Ports: []uint16{s.Port}}
	if s.path != nil {
		var literal glob
		for _, segment := range s.path.segments {
			literal = append(literal, []string{segment})
		}
		r.Schemes, r.Paths, r.EncodedSlashes = []string{s.Scheme}, []string{literal.String()}, s.path.encodedSlash
	}
	if s.Channel == ChannelHTTP {
		r.Methods = []string{s.Method}
	}
	r.dropDefaults()
	return r
}

// include widens the selectors to one message of a body that was read.
func (into *Selectors) include(s *subject, m *message) {
	add := func(list *[]string, values ...string) { *list = sortedSet(append(*list, values...)) }
	switch w := s.writeIn(m); {
	case m.method != "":
		into.MCP = cmp.Or(into.MCP, &MCP{})
		into.MCP.add(m)
	case m.field != nil:
		into.GraphQL = cmp.Or(into.GraphQL, &GraphQL{})
		add(into.GraphQL.names(m.field.operation), m.field.name)
	case w.actions != nil && w.ref != "" && !w.inexact:
		if into.Git = cmp.Or(into.Git, &Git{}); s.Task.ID != "" {
			w.ref = strings.ReplaceAll(w.ref, s.Task.ID, taskID)
		}
		add(&into.Git.Repos, w.repo)
		add(&into.Git.Refs, w.ref)
		add(&into.Git.Actions, w.actions...)
	case s.call() != nil:
		into.Model = cmp.Or(into.Model, &Model{})
		add(&into.Model.Names, s.call().Model)
		add(&into.Model.Features, s.call().Features...)
	}
}

func (s *MCP) add(m *message) {
	names, name := &s.Methods, m.method
	if m.method == toolCall {
		names, name = &s.Tools, m.tool
	}
	if i, found := slices.BinarySearch(*names, name); !found {
		*names = slices.Insert(*names, i, name)
	}
}

// preset names one that allows the request, and the host it needs if that is not its own.
// One for an API, which allows much else and may read bodies, is named only if asked for.
func (s *subject) preset(apis bool) (name, host string) {
	s.cost = 0
	allows := func(r Rule) bool {
		if r.missesTarget(s, false, false) != "" {
			return false
		} else if r.any() {
			return r.Model != nil && s.Body == nil
		}
		miss, refused := r.missesContent(s, &message{}, false)
		return miss == "" && refused == nil
	}
	for _, preset := range presets() {
		if preset.Name != presetInternet && (apis || preset.build == nil) && slices.ContainsFunc(preset.rules, allows) {
			return preset.Name, ""
		}
		// Only git's requests can be told from their paths alone.
		if preset.Name == presetGit && slices.ContainsFunc(preset.rules, func(r Rule) bool {
			r.Hosts = []string{s.Host}
			return allows(r)
		}) {
			return preset.Name, s.Host
		}
	}
	return "", ""
}
