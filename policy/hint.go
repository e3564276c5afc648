package policy

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

func (s *subject) hint(m *message) *Hint {
	rule := s.exactRule()
	if m.method != "" {
		rule.MCP = &MCP{}
		rule.MCP.add(m)
	}
	hint := &Hint{}
	if rule.writable() {
		hint.Rule = rule.flow()
	}
	name, host := s.preset()
	switch {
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
func (s *subject) preset() (name, host string) {
	s.cost = 0
	allows := func(r Rule) bool {
		if r.missesTarget(s, false, false) != "" {
			return false
		}
		miss, refused := r.missesContent(s, &message{}, false)
		return miss == "" && refused == nil
	}
	for _, preset := range presets() {
		if preset.Name != presetInternet && slices.ContainsFunc(preset.rules, allows) {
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
