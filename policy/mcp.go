package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxBatch = 100
	toolCall = "tools/call"
)

// message is one JSON-RPC message, GraphQL field or ref of a push. JSON-RPC's
// responses, and the requests that open and close a stream, have no method.
type message struct {
	method, tool string
	arguments    object
	field        *field
	update       *RefUpdate
}

// parseMessages refuses whatever a lenient server might still take for a call.
func parseMessages(body any) ([]message, error) {
	members, isBatch := body.([]any)
	if !isBatch {
		members = []any{body}
	}
	if len(members) == 0 || len(members) > maxBatch {
		return nil, fmt.Errorf("a JSON-RPC batch must have 1 to %d messages", maxBatch)
	}
	messages := make([]message, len(members))
	for i, member := range members {
		var err error
		if messages[i], err = parseMessage(member); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

func parseMessage(member any) (m message, _ error) {
	o, _ := member.(object)
	if version, _ := o.fields["jsonrpc"].(string); version != "2.0" {
		return m, errors.New("it is not JSON-RPC 2.0")
	}
	if slices.ContainsFunc([]string{"method", "params", "result", "error"}, o.misspells) {
		return m, errors.New("a JSON-RPC key is not in lower case")
	}
	if o.folded["result"] || o.folded["error"] {
		if o.folded["method"] || o.folded["params"] {
			return m, errors.New("a JSON-RPC message is both a call and a response")
		}
		return m, nil
	}
	m.method, _ = o.fields["method"].(string)
	if !plainName(m.method) || m.method != toolCall && fold(m.method) == toolCall {
		return m, errors.New("a JSON-RPC method is missing or misspelt")
	}
	if m.method != toolCall {
		return m, nil
	}
	params, _ := o.fields["params"].(object)
	if m.tool, _ = params.fields["name"].(string); !plainName(m.tool) {
		return m, errors.New("a tool call has no plain name")
	}
	arguments, isObject := params.fields["arguments"].(object)
	if params.misspells("arguments") || !isObject && params.fields["arguments"] != nil {
		return m, errors.New(`a tool call's arguments are not an object under "arguments"`)
	}
	m.arguments = arguments
	return m, nil
}

func plainName(name string) bool {
	return name != "" && len(name) <= 256 && printable(name) && name == strings.TrimSpace(name)
}

// housekeeping reports whether a client needs the message whichever tools it uses.
func (m *message) housekeeping() bool {
	switch m.method {
	case "", "initialize", "server/discover", "ping", "tools/list":
		return true
	default:
		return strings.HasPrefix(m.method, "notifications/")
	}
}

func (s *MCP) selects(m *message, loose bool) bool {
	if m.method == toolCall && len(s.Tools) > 0 {
		return matchAny(s.Tools, m.tool, loose)
	}
	return m.method != "" && matchAny(s.Methods, m.method, loose)
}
