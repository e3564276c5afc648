package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Model selects calls to language models. In an allow rule, Features are all that a call may use. In any other, it must use one.
type Model struct {
	Names      []string `json:"names,omitempty"`
	Features   []string `json:"features,omitempty"`
	RecordText bool     `json:"record_text,omitempty"`
}

func (r *reader) model(f fields, effect string) *Model {
	m := &Model{set(r, f["names"], "names", parseListed), set(r, f["features"], "features", parseField), one(r, f["record_text"], "record_text", parseBool)}
	if m.RecordText && effect != Allow {
		r.faultAt(f["record_text"].Line, "record_text belongs in an allow rule")
	} else if m.Names == nil {
		m.Names = []string{"*"}
	}
	return m
}

func (m *Model) selects(call *Call, allows, loose bool) bool {
	if call == nil || !matchAny(m.Names, call.Model, loose) && (call.Model != "" || !loose) {
		return false
	}
	listed := func(feature string) bool { return matchAny(m.Features, feature, loose) }
	if !allows {
		return len(m.Features) == 0 || slices.ContainsFunc(call.Features, listed)
	}
	return loose || !slices.ContainsFunc(call.Features, func(feature string) bool { return !listed(feature) })
}

func (m *Model) contains(inner *Model) bool {
	if m == nil || inner == nil {
		return m == nil
	}
	return covers(m.Names, inner.Names) && covers(m.Features, inner.Features) && (!m.RecordText || inner.RecordText)
}

// The formats of calls.
const (
	FormatChat      = "openai-chat"
	FormatResponses = "openai-responses"
	FormatMessages  = "anthropic-messages"
)

var callPaths = [][2]string{
	{"/chat/completions", FormatChat}, {"/embeddings", FormatChat},
	{"/responses", FormatResponses}, {"/responses/compact", FormatResponses}, {"/responses/input_tokens", FormatResponses},
	{"/messages", FormatMessages}, {"/messages/count_tokens", FormatMessages},
}

// callFormat is empty unless the request is a call.
func (s *subject) callFormat() string {
	if s.path == nil || s.Method != "POST" && s.Channel != ChannelWebSocket {
		return ""
	}
	path := "/" + strings.Join(s.path.loose[len(s.path.loose)-1], "/")
	for _, known := range callPaths {
		if strings.HasSuffix(path, known[0]) {
			return known[1]
		}
	}
	return ""
}

func (s *subject) call() *Call {
	if s.Body == nil {
		return nil
	}
	return s.Body.Call
}

func (c *Call) String() string {
	name := "the model " + cmp.Or(c.Model, "(unnamed)")
	if len(c.Features) > 0 {
		name += " with " + strings.Join(c.Features, " and ")
	}
	return name
}
