package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// TestResult is the outcome of one expected decision.
type TestResult struct {
	Name   string `json:"name"`
	Line   int    `json:"line"`
	Passed bool   `json:"passed"`
	// Failure says what differed.
	Failure  string   `json:"failure,omitempty"`
	Decision Decision `json:"decision"`
}

var testKeys = []string{"name", "request", "headers", "json", "body", "push", "task", "expect", "rule", "code", "marks"}

// RunTests decides each request in a file of expected decisions. Its error is
// Faults, and is about the file: a test that fails is a result.
func RunTests(p *Policy, file string, source []byte) ([]TestResult, error) {
	r := &reader{file: file}
	root := r.load(source)
	if root == nil {
		return nil, r.err()
	}
	stack := Stack{{Name: "the policy", Policy: p}}
	var results []TestResult
	for _, n := range r.sequence(r.mapping(root, "a file of tests", "tests")["tests"], "tests") {
		f := r.mapping(n, "a test", testKeys...)
		if f["request"] == nil || f["expect"] == nil {
			r.faultAt(n.Line, "a test needs both keys of {request: GET https://example.com/, expect: allow}")
		}
		request := r.testRequest(p, f)
		result := TestResult{Name: cmp.Or(r.text(f["name"], "name"), request.String()), Line: n.Line, Decision: Decide(stack, request)}
		result.Failure = r.compare(f, result.Decision)
		result.Passed = result.Failure == ""
		results = append(results, result)
	}
	if len(results) == 0 && len(r.faults) == 0 {
		r.faultAt(root.Line, "there are no tests; list them under `tests:`")
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return results, nil
}

func (r *reader) compare(f fields, d Decision) string {
	effect := one(r, f["expect"], "expect", oneOf(Allow, Deny, Gate))
	rule, code, marks := r.text(f["rule"], "rule"), r.text(f["code"], "code"), set(r, f["marks"], "marks", parseWord)
	switch {
	case d.Effect != effect:
		return fmt.Sprintf("expected %s, got %s: %s", effect, d.Effect, d.Reason)
	case rule != "" && rule != d.Rule:
		return fmt.Sprintf("expected rule %q: %s", rule, d.Reason)
	case code != "" && code != d.Code:
		return fmt.Sprintf("expected code %q, got %q: %s", code, d.Code, d.Reason)
	case marks != nil && !slices.Equal(marks, d.Marks):
		return fmt.Sprintf("expected marks %q, got %q", marks, d.Marks)
	default:
		return ""
	}
}

func (r *reader) testRequest(p *Policy, f fields) Request {
	request := one(r, f["request"], "request", ParseRequest)
	request.Headers = map[string]string{}
	for name, n := range r.mapping(f["headers"], "headers") {
		if _, repeated := request.Headers[strings.ToLower(name)]; repeated {
			r.faultAt(f["headers"].Line, "the header %.60q is given twice; keep one", strings.ToLower(name))
		}
		request.Headers[strings.ToLower(name)] = r.text(n, "a header")
	}
	request.Headers = withoutCredentials(request.Headers)
	task := r.mapping(f["task"], "task", "id", "purpose", "customer", "marks")
	request.Task = Task{r.text(task["id"], "id"), r.text(task["purpose"], "purpose"), r.text(task["customer"], "customer"),
		set(r, task["marks"], "marks", parseWord)}
	if request.Task.Purpose == "" && len(p.Purposes) > 0 {
		request.Task.Purpose = p.Purposes[0]
	}
	body := []byte(r.text(f["body"], "body"))
	if f["json"] != nil {
		if body = encode(r.jsonValue(f["json"])); f["body"] != nil {
			r.faultAt(f["body"].Line, "both json and body are given; keep one")
		}
	}
	if refs := set(r, f["push"], "push", parsePushed); refs != nil {
		if len(body) > 0 {
			r.faultAt(f["push"].Line, "push is the body; remove json and body")
		}
		body, request.Headers["content-type"] = []byte(pushOf(refs, request.Task)), cmp.Or(request.Headers["content-type"], pushMedia)
	}
	if len(body) > 0 {
		request.Headers["content-type"] = cmp.Or(request.Headers["content-type"], "application/json")
	}
	// As in the gateway, a body is read only if a rule asks for it.
	request.Body = ReadingOf(Stack{{Policy: p}}, request).Read(request, body)
	return request
}

func (r *reader) jsonValue(n *yaml.Node) any {
	switch n.Kind {
	case yaml.MappingNode:
		value := map[string]any{}
		for key, child := range r.mapping(n, "json") {
			value[key] = r.jsonValue(child)
		}
		return value
	case yaml.SequenceNode:
		value := []any{}
		for _, child := range r.sequence(n, "json") {
			value = append(value, r.jsonValue(child))
		}
		return value
	}
	switch n.ShortTag() {
	case "!!null":
		return nil
	case "!!bool":
		return strings.EqualFold(n.Value, "true")
	case "!!int", "!!float":
		if json.Valid([]byte(n.Value)) {
			return json.RawMessage(n.Value)
		}
		r.faultAt(n.Line, "%.40q is not a number in JSON; write plain digits, or quote it", n.Value)
	}
	return n.Value
}

// ParseRequest reads "METHOD URL", or a URL alone for a GET. Besides https and
// http, the schemes are wss, ws, tcp and tls. The path is kept as it is written.
func ParseRequest(text string) (request Request, err error) {
	words := strings.Fields(text)
	if len(words) == 1 {
		words = []string{"GET", words[0]}
	}
	if len(words) != 2 || !strings.Contains(words[1], "://") {
		return request, errors.New("write a method and a URL, as in GET https://example.com/path")
	}
	scheme, rest, _ := strings.Cut(words[1], "://")
	if scheme, err = oneOf(schemeHTTPS, schemeHTTP, "wss", "ws", ChannelTCP, ChannelTLS)(scheme); err != nil {
		return request, err
	}
	rest, request.Query, _ = strings.Cut(rest, "?")
	place, path, _ := strings.Cut(rest, "/")
	switch request.Channel = ChannelHTTP; scheme {
	case ChannelTCP, ChannelTLS:
		if request.Channel = scheme; path+request.Query != "" || scheme == ChannelTCP && !strings.Contains(place, ":") {
			return request, fmt.Errorf("write a connection as %s://host:port", scheme)
		}
	case "wss", "ws":
		request.Channel, scheme = ChannelWebSocket, strings.Replace(scheme, "ws", "http", 1)
		fallthrough
	default:
		request.Scheme, request.Method, request.Path = scheme, strings.ToUpper(words[0]), "/"+path
	}
	host, port, hasPort := strings.Cut(place, ":")
	if request.Port = usualPort(scheme); hasPort {
		if request.Port, err = parsePort(port); err != nil {
			return request, err
		}
	}
	// A host that is no name is kept, so that its refusal can be tested.
	name, _ := CanonicalHost(host)
	request.Host = cmp.Or(name, host)
	return request, nil
}
