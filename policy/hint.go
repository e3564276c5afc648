package policy

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

func (s *subject) hint(m *message) *Hint {
	rule := s.exactRule()
	if m != nil && m.tool != "" && !strings.Contains(m.tool, "*") {
		rule.MCP = &MCP{Tools: []string{m.tool}}
	} else if m != nil && m.tool == "" && m.method != "" && !strings.Contains(m.method, "*") {
		rule.MCP = &MCP{Methods: []string{m.method}}
	}
	hint := &Hint{Rule: rule.flow()}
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

// preset names one that allows the request, and the host it needs if that is not its own.
func (s *subject) preset() (name, host string) {
	allows := func(r Rule) bool {
		if r.missesTarget(s, false, false) != "" {
			return false
		}
		miss, refused := r.missesQuery(s, false)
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

// flow writes a rule that has no query or condition as one line of YAML.
func (r *Rule) flow() string {
	var fields []string
	add := func(key string, values ...string) {
		if len(values) > 0 && values[0] != "" {
			fields = append(fields, key+": "+flowValue(key, values))
		}
	}
	add("name", r.Name)
	add("effect", r.Effect)
	add("host", r.Hosts...)
	for _, port := range r.Ports {
		fields = append(fields, "port: "+strconv.Itoa(int(port)))
	}
	add("protocol", r.Protocol)
	add("scheme", r.Schemes...)
	add("methods", r.Methods...)
	add("paths", r.Paths...)
	if r.EncodedSlashes {
		fields = append(fields, "encoded_slashes: true")
	}
	if r.MCP != nil {
		var parts []string
		if len(r.MCP.Methods) > 0 {
			parts = append(parts, "methods: "+flowValue("methods", r.MCP.Methods))
		}
		if len(r.MCP.Tools) > 0 {
			parts = append(parts, "tools: "+flowValue("tools", r.MCP.Tools))
		}
		fields = append(fields, "mcp: {"+strings.Join(parts, ", ")+"}")
	}
	add("marks", r.Marks...)
	return "{" + strings.Join(fields, ", ") + "}"
}

// flowValue writes a list under a key in the plural.
func flowValue(key string, values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = scalar(value)
	}
	if len(values) == 1 && !strings.HasSuffix(key, "s") {
		return quoted[0]
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// scalar quotes all but the plainest words, since the text may be a workload's.
func scalar(text string) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ/"
	if text != "" && strings.IndexByte(letters, text[0]) >= 0 && strings.Trim(text, letters+"0123456789._-") == "" &&
		!slices.Contains([]string{"null", "true", "false"}, strings.ToLower(text)) {
		return text
	}
	return strconv.QuoteToASCII(strings.ToValidUTF8(text, "\ufffd"))
}
