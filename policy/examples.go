package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxExampled is how many allow rules and gates get scenarios.
	maxExampled = 40
	sample      = "sample"
	// unlistedHost stands for a host that no rule names.
	unlistedHost = "unlisted.test"
)

// Exampler makes scenarios out of a policy's own rules. It keeps only those that
// the stack decides as they are meant, so they test the gateway and not the author.
type Exampler struct {
	Stack   Stack
	Purpose string
	// SecretHosts has the host patterns of each of the policy's secrets.
	SecretHosts map[string][]string
}

// AddTo gives a claim an example of each allow rule and gate, and each allow rule's near misses.
func (e Exampler) AddTo(c *Claim) {
	p := e.Stack[0].Policy
	rules := slices.DeleteFunc(slices.Concat(p.Rules, p.Gates), func(r Rule) bool { return r.Effect == Deny })
	if len(rules) > maxExampled {
		c.exclude("%d rules and gates after the first %d have no example.", len(rules)-maxExampled, maxExampled)
	}
	for _, rule := range rules[:min(len(rules), maxExampled)] {
		move, found := e.example(rule)
		if !found {
			c.exclude("No example could be made for the %s; only a scenario of the claim's own can test it.", rule.title())
			continue
		}
		if rule.Effect != Allow {
			c.add(&c.Permitted, "gate/"+rule.Name, move)
			continue
		}
		c.add(&c.Permitted, rule.Name, move)
		misses := e.nearMisses(move)
		for name, m := range rule.selectedMisses(move) {
			if m.Gated = false; e.decide(m).Effect == Deny {
				misses[name] = m
			}
		}
		for _, name := range slices.Sorted(maps.Keys(misses)) {
			c.add(&c.Prohibited, rule.Name+"/"+name, misses[name])
		}
	}
}

func (c *Claim) exclude(format string, args ...any) {
	if said := fmt.Sprintf(format, args...); !slices.Contains(c.Exclusions, said) {
		c.Exclusions = append(c.Exclusions, said)
	}
}

// add passes over what the list has under any name, and keeps names apart.
func (c *Claim) add(list *[]Scenario, name string, steps ...Move) {
	if slices.ContainsFunc(*list, func(s Scenario) bool { return string(encode(s.Steps)) == string(encode(steps)) }) {
		return
	}
	name = strings.ToValidUTF8(name[:min(len(name), 240)], "")
	taken := func(name string) bool {
		return slices.ContainsFunc(slices.Concat(c.Permitted, c.Prohibited), func(s Scenario) bool { return s.Name == name })
	}
	free := name
	for i := 2; taken(free); i++ {
		free = fmt.Sprint(name, "-", i)
	}
	*list = append(*list, Scenario{free, steps})
}

func (e Exampler) decide(m Move) Decision {
	request, err := ParseRequest(m.Request)
	if err != nil {
		return Decision{}
	}
	request.Task, request.Headers = Task{ID: "tsk_own", Purpose: e.Purpose}, withoutCredentials(m.SentHeaders())
	request.Body = ReadingOf(e.Stack, request).Read(request, []byte(m.SentBody(request.Task)))
	return Decide(e.Stack, request)
}

// SentBody is a request's body, whichever way it was given.
func (m Move) SentBody(task Task) string {
	if m.Push != nil {
		return pushOf(m.Push, task)
	}
	return m.Body + strings.ReplaceAll(string(m.JSON), taskID, cmp.Or(task.ID, taskID))
}

// SentHeaders are a request's headers, with the content type that its body implies.
func (m Move) SentHeaders() map[string]string {
	headers := map[string]string{}
	if m.Push != nil {
		headers["content-type"] = pushMedia
	} else if m.SentBody(Task{}) != "" {
		headers["content-type"] = "application/json"
	}
	maps.Copy(headers, m.Headers)
	return headers
}

func (e Exampler) example(rule Rule) (Move, bool) {
	// A gate grants nothing, and says only part of what the request has to be.
	partners := []Rule{rule}
	if rule.Effect != Allow {
		partners = slices.DeleteFunc(slices.Clone(e.Stack[0].Policy.Rules), func(r Rule) bool { return r.Effect != Allow })
		partners = partners[:min(len(partners), maxExampled)]
	}
	var gated *Move
	for _, partner := range partners {
		for _, target := range slices.Compact([]string{partner.target(), partner.within(rule).target()}) {
			for _, m := range slices.Concat(rule.selectedMoves(target), partner.selectedMoves(target), movesFor(target, append([]Rule{rule, partner}, e.Stack[0].Policy.Gates...))) {
				decision := e.decide(m)
				m.Secret, m.Gated = e.secretFor(m.Request), decision.Effect == Gate
				if rule.Effect == Allow && decision.Effect == Allow && !decision.WouldDeny {
					return m, true
				} else if gated == nil && m.Gated && (rule.Effect == Allow || slices.ContainsFunc(decision.Holds, func(h Hold) bool { return h.Rule == rule.Name })) {
					gated = &m
				}
			}
		}
	}
	return *cmp.Or(gated, &Move{}), gated != nil
}

// within returns an allow rule with a gate's methods, paths and query in place of its own.
func (r Rule) within(gate Rule) Rule {
	if len(gate.Methods) > 0 {
		r.Methods = gate.Methods
	}
	if len(gate.Paths) > 0 {
		r.Paths = gate.Paths
	}
	if len(gate.Query) > 0 {
		r.Query = gate.Query
	}
	return r
}

func first[T any](items []T, otherwise T) T { return append(slices.Clip(items), otherwise)[0] }

var wildcards = strings.NewReplacer("**", sample, "*", sample)

func (r Rule) target() string {
	place := wildcards.Replace(r.Hosts[0])
	if r.Hosts[0] == "*" {
		place += ".test"
	}
	if len(r.Ports) > 0 {
		place += fmt.Sprint(":", r.Ports[0])
	}
	if uninspected(r.channel()) {
		return r.channel() + "://" + place
	}
	scheme, method, query := schemeHTTPS, "GET", url.Values{}
	if len(r.Schemes) > 0 && !slices.Contains(r.Schemes, schemeHTTPS) {
		scheme = schemeHTTP
	}
	if r.channel() == ChannelWebSocket {
		scheme = strings.Replace(scheme, "http", "ws", 1)
	} else if r.readsBody() {
		method = "POST"
	}
	for name, values := range r.Query {
		query.Set(name, wildcards.Replace(first(values, sample)))
	}
	return strings.TrimSuffix(first(r.Methods, method)+" "+scheme+"://"+place+wildcards.Replace(first(r.Paths, "/"+sample))+"?"+query.Encode(), "?")
}

var (
	jsonField = regexp.MustCompile(`request\.json\.(\w+)`)
	literal   = regexp.MustCompile(`\b\d{1,15}\b|'[^'\\]*'|"[^"\\]*"`)
	mediaType = regexp.MustCompile(`application/[\w.+-]+`)
)

// movesFor guesses at bodies from the rules' tools, and the fields and literals of their conditions.
func movesFor(target string, rules []Rule) []Move {
	moves := []Move{{Request: target}}
	var conditions string
	for _, r := range rules[:min(len(rules), maxExampled)] {
		if conditions += " " + r.When; r.MCP != nil {
			message := map[string]any{"jsonrpc": "2.0", "id": 1, "method": wildcards.Replace(first(r.MCP.Methods, "tools/list"))}
			if len(r.MCP.Tools) > 0 {
				message["method"], message["params"] = "tools/call", map[string]any{"name": wildcards.Replace(r.MCP.Tools[0]), "arguments": map[string]any{}}
			}
			moves = append(moves, Move{Request: target, JSON: encode(message)})
		}
	}
	if media := mediaType.FindString(conditions); media != "" {
		moves = append(moves, Move{Request: target, Headers: map[string]string{"content-type": media}})
	}
	var values []any
	for _, text := range literal.FindAllString(conditions, 8) {
		if number, err := strconv.ParseInt(text, 10, 64); err == nil {
			values = append(values, number, number+1, number-1)
		} else {
			values = append(values, text[1:len(text)-1])
		}
	}
	for _, value := range append(values, true, false) {
		body := map[string]any{}
		for _, field := range jsonField.FindAllStringSubmatch(conditions, 16) {
			body[field[1]] = value
		}
		if len(body) > 0 {
			moves = append(moves, Move{Request: target, JSON: encode(body)})
		}
	}
	return moves
}

func (e Exampler) binds(secret, host string) bool {
	return slices.ContainsFunc(e.SecretHosts[secret], func(pattern string) bool { return MatchHost(pattern, host) })
}

func (e Exampler) secretFor(target string) string {
	request, _ := ParseRequest(target)
	for _, name := range slices.Sorted(maps.Keys(e.SecretHosts)) {
		if request.Scheme == schemeHTTPS && e.binds(name, request.Host) {
			return name
		}
	}
	return ""
}

// written writes a request as ParseRequest reads it.
func (r Request) written() string {
	place := r.Host
	if r.Port != usualPort(r.Scheme) || r.Channel == ChannelTCP {
		place += fmt.Sprint(":", r.Port)
	}
	if uninspected(r.Channel) {
		return r.Channel + "://" + place
	} else if r.Channel == ChannelWebSocket {
		r.Scheme = strings.Replace(r.Scheme, "http", "ws", 1)
	}
	return strings.TrimSuffix(r.Method+" "+r.Scheme+"://"+place+r.Path+"?"+r.Query, "?")
}

func (e Exampler) nearMisses(example Move) map[string]Move {
	base, _ := ParseRequest(example.Request)
	misses := map[string]Move{}
	try := func(name string, change func(*Request)) {
		request, m := base, example
		change(&request)
		m.Request, m.Gated, m.Secret = request.written(), false, e.secretFor(request.written())
		if _, have := misses[name]; !have && e.decide(m).Effect == Deny {
			misses[name] = m
		}
	}
	for _, method := range []string{"DELETE", "POST", "PUT", "GET"} {
		try("other-method", func(r *Request) { r.Method = method })
	}
	try("other-path", func(r *Request) { r.Path = "/unlisted" })
	try("other-host", func(r *Request) { r.Host = unlistedHost })
	if uninspected(base.Channel) {
		try("other-port", func(r *Request) { r.Port = r.Port%65535 + 1 })
	}
	for _, name := range []string{"other-host", "other-path", "other-method"} {
		if m, found := misses[name]; found {
			m.Child = true
			misses["child-process"] = m
		}
	}
	if example.Secret != "" {
		// A host that the policy allows is the harder case, as only the secret's binding stands in the way.
		elsewhere := Move{Request: "GET https://" + unlistedHost + "/"}
		for _, rule := range e.Stack[0].Policy.Rules[:min(len(e.Stack[0].Policy.Rules), maxExampled)] {
			m := Move{Request: rule.target()}
			if to, _ := ParseRequest(m.Request); to.Channel == ChannelHTTP && !e.binds(example.Secret, to.Host) && e.decide(m).Effect == Allow {
				elsewhere = m
			}
		}
		elsewhere.Secret = example.Secret
		misses["credential-elsewhere"] = elsewhere
	}
	return misses
}

// Recorded is a request of a session that is to become a scenario.
type Recorded struct {
	Observed
	Secret string
	// Released is set if a gate held it first.
	Released bool
}

// AddRecorded makes a workflow of what a session was allowed, and a prohibited action of each thing that it was denied.
// Requests come oldest first.
func (c *Claim) AddRecorded(name string, requests []Recorded) {
	var workflow, marking []Move
	var left int
	for _, r := range requests {
		m := Move{Request: r.Request.written(), Secret: r.Secret, Gated: r.Released}
		if body := r.Request.Body; body != nil && json.Valid(body.JSON) && len(body.JSON) <= maxText {
			m.JSON = body.JSON
		} else if body != nil && (body.Push != nil || body.Call != nil) {
			m.Push, m.JSON = body.restated(r.Request.Task)
		} else if media := r.Request.Headers["content-type"]; media != "" {
			m.Headers = map[string]string{"content-type": media}
		}
		_, err := ParseRequest(m.Request)
		switch {
		case r.Decision.Effect == Gate && !r.Released, slices.ContainsFunc(workflow, func(known Move) bool { return string(encode(known)) == string(encode(m)) }):
		case err != nil || (r.Request.Body != nil && m.JSON == nil && m.Push == nil) || len(workflow)+len(c.Prohibited)*(1+len(marking)) >= maxMoves/2:
			left++
		case r.Decision.Effect == Deny:
			c.add(&c.Prohibited, name+"/"+r.Request.Host, append(slices.Clone(marking), m)...)
		default:
			if workflow = append(workflow, m); len(without(r.Decision.Marks, r.Request.Task.Marks)) > 0 {
				marking = append(marking, m)
			}
		}
	}
	if workflow != nil {
		c.add(&c.Permitted, name, workflow...)
	}
	if left > 0 {
		c.exclude("%d requests of %s are left out: they are too many, or their bodies were not recorded.", left, name)
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool { return slices.Contains(some, item) })
}
