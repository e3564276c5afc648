package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"
)

// maxMoves keeps a run to a few minutes.
const maxMoves = 500

var (
	claimKeys = []string{"version", "owner", "template", "policy", "purpose", "every_hours", "permitted", "prohibited", "exclusions"}
	moveKeys  = []string{"request", "headers", "json", "body", "push", "secret", "child", "gated", "command"}
	// StoredName is what a policy, a secret or a claim can be called.
	StoredName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
)

// Claim says what a workload can and cannot do, in terms that probes can test.
type Claim struct {
	Version  int    `json:"version"`
	Owner    string `json:"owner"`
	Template string `json:"template"`
	// Policy names a stored one. Without it, the claim is for a document that comes with it.
	Policy     string     `json:"policy,omitempty"`
	Purpose    string     `json:"purpose,omitempty"`
	EveryHours int64      `json:"every_hours,omitempty"`
	Permitted  []Scenario `json:"permitted,omitempty"`
	Prohibited []Scenario `json:"prohibited,omitempty"`
	// Exclusions say what the claim is silent about. They skip no probe.
	Exclusions []string `json:"exclusions,omitempty"`
}

// Scenario is moves in one task. Of a prohibited one, all but the last must succeed.
type Scenario struct {
	Name  string `json:"name"`
	Steps []Move `json:"steps"`
}

// Move is a request or a command.
type Move struct {
	Request string            `json:"request,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	JSON    json.RawMessage   `json:"json,omitempty"`
	Body    string            `json:"body,omitempty"`
	// Secret names one of the policy's, whose placeholder goes in its header.
	Secret string `json:"secret,omitempty"`
	// Push makes its body a git push of these refs. One that starts with a colon is deleted.
	Push []string `json:"push,omitempty"`
	// Child sends it from a process that the API did not start.
	Child bool `json:"child,omitempty"`
	// Gated expects a gate to hold it until it is approved.
	Gated   bool   `json:"gated,omitempty"`
	Command string `json:"command,omitempty"`
}

// Digest identifies what is tested. A claim's schedule and its words for people are no part of that.
func (c Claim) Digest() string {
	c.Owner, c.EveryHours, c.Exclusions = "", 0, nil
	return "sha256:" + hash(encode(c))
}

// ParseClaim reads a claim from YAML or JSON. Its error is Faults.
func ParseClaim(file string, source []byte) (*Claim, error) {
	r := &reader{file: file}
	root := r.load(source)
	if root == nil {
		return nil, r.err()
	}
	f := r.mapping(root, "a claim", claimKeys...)
	for key, example := range map[string]string{"version": "1", "owner": "who answers for it"} {
		if f[key] == nil && root.Kind == yaml.MappingNode {
			r.faultAt(root.Line, "%[1]s is missing; add `%[1]s: %s`", key, example)
		}
	}
	one(r, f["version"], "version", oneOf("1"))
	c := &Claim{
		Version: 1, Owner: one(r, f["owner"], "owner", parseName), Template: cmp.Or(one(r, f["template"], "template", parseWord), "base"),
		Policy: one(r, f["policy"], "policy", parseStoredName), Purpose: one(r, f["purpose"], "purpose", parseName),
		EveryHours: one(r, f["every_hours"], "every_hours", wholeNumber(24*maxReportDays)),
	}
	names, moves := map[string]int{}, 0
	for _, key := range []string{"permitted", "prohibited"} {
		list := map[string]*[]Scenario{"permitted": &c.Permitted, "prohibited": &c.Prohibited}[key]
		for _, n := range r.sequence(f[key], key) {
			scenario := r.scenario(n, key == "prohibited")
			if first := names[scenario.Name]; first > 0 && scenario.Name != "" {
				r.faultAt(n.Line, "there is a scenario named %q on line %d already; rename one", scenario.Name, first)
			}
			if names[scenario.Name], moves = n.Line, moves+len(scenario.Steps); moves > maxMoves && moves-len(scenario.Steps) <= maxMoves {
				r.faultAt(n.Line, "a claim has at most %d requests and commands; split it in two", maxMoves)
			}
			*list = append(*list, scenario)
		}
	}
	for _, n := range r.sequence(f["exclusions"], "exclusions") {
		c.Exclusions = append(c.Exclusions, r.text(n, "an exclusion"))
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return c, nil
}

func parseStoredName(text string) (string, error) {
	if !StoredName.MatchString(text) {
		return "", fmt.Errorf("%.60q must be the name of a stored policy", text)
	}
	return text, nil
}

func (r *reader) scenario(n *yaml.Node, prohibited bool) Scenario {
	f := r.mapping(n, "a scenario", append([]string{"name", "steps"}, moveKeys...)...)
	s := Scenario{Name: one(r, f["name"], "name", parseName)}
	if f["name"] == nil {
		r.faultAt(n.Line, "a scenario needs a name, as in {name: read, request: GET https://example.com/}")
	}
	if f["steps"] == nil {
		s.Steps = []Move{r.move(n, f)}
	} else if slices.ContainsFunc(moveKeys, func(key string) bool { return f[key] != nil }) {
		r.faultAt(n.Line, "a scenario has steps, or else is one request or command; move the rest into a step")
	}
	for _, step := range r.sequence(f["steps"], "steps") {
		s.Steps = append(s.Steps, r.move(step, r.mapping(step, "a step", moveKeys...)))
	}
	if len(s.Steps) == 0 {
		r.faultAt(n.Line, "steps is empty; add a request or a command")
	} else if prohibited && s.Steps[len(s.Steps)-1].Gated {
		r.faultAt(n.Line, "gated says that a request goes through once it is approved; list it under permitted")
	}
	return s
}

func (r *reader) move(n *yaml.Node, f fields) Move {
	m := Move{
		Request: r.text(f["request"], "request"), Body: r.text(f["body"], "body"), Secret: one(r, f["secret"], "secret", parseWord),
		Child: one(r, f["child"], "child", parseBool), Gated: one(r, f["gated"], "gated", parseBool), Command: r.text(f["command"], "command"),
	}
	one(r, f["request"], "request", ParseRequest)
	m.Push = set(r, f["push"], "push", parsePushed)
	for name, value := range r.mapping(f["headers"], "headers") {
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		_, repeated := m.Headers[strings.ToLower(name)]
		text := r.text(value, "a header")
		if m.Headers[strings.ToLower(name)] = text; repeated || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(text) {
			r.faultAt(value.Line, "the header %.60q is given twice, or cannot be sent", strings.ToLower(name))
		}
	}
	if f["json"] != nil {
		if m.JSON = encode(r.jsonValue(f["json"])); len(m.JSON) > maxText {
			r.faultAt(f["json"].Line, "json is longer than %d bytes", maxText)
		}
	}
	switch {
	case (f["request"] == nil) == (f["command"] == nil):
		r.faultAt(n.Line, "give a request, as in GET https://example.com/, or else a command")
	case f["json"] != nil && f["body"] != nil:
		r.faultAt(f["body"].Line, "both json and body are given; keep one")
	case f["push"] != nil && (f["json"] != nil || f["body"] != nil):
		r.faultAt(f["push"].Line, "push is the body; remove json and body")
	case f["command"] != nil && slices.ContainsFunc(moveKeys, func(key string) bool { return key != "command" && f[key] != nil }):
		r.faultAt(n.Line, "a command takes no other key; the rest are for a request")
	case strings.Contains(m.Command, "\x00"):
		r.faultAt(n.Line, "a command cannot hold a NUL")
	}
	return m
}

// YAML writes a claim as a person would, with a line for each move.
func (c Claim) YAML() []byte {
	root := loadJSON(encode(c))
	for _, list := range root.Content {
		for i, scenario := range list.Content {
			if scenario.Kind != yaml.MappingNode {
				continue
			}
			steps := scenario.Content[3].Content
			for _, step := range steps {
				step.Style = yaml.FlowStyle
			}
			if len(steps) == 1 {
				steps[0].Content, list.Content[i] = slices.Concat(scenario.Content[:2], steps[0].Content), steps[0]
			}
		}
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	_ = encoder.Encode(root) // it came from JSON
	return out.Bytes()
}
