package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// generator draws from a world small enough that rules and requests keep meeting.
type generator struct {
	*rand.Rand
	t *testing.T
	// apis makes it the world of git, GraphQL and models.
	apis bool
}

func inBothWorlds(t *testing.T, seed uint64, test func(*testing.T, generator)) {
	for _, apis := range []bool{false, true} {
		t.Run(fmt.Sprint("apis ", apis), func(t *testing.T) { test(t, generator{rand.New(rand.NewPCG(seed, seed+1)), t, apis}) })
	}
}

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// ruleParts are drawn one by one, so that a rule can be changed in one of them.
var ruleParts = [][]string{
	{"host: a.test", "host: a.test", "hosts: [a.test, x.a.test]", `host: "*.a.test"`, `host: "*"`},
	{"", "", "", "", "", "protocol: websocket", "protocol: tls", "protocol: tcp, port: 443", "protocol: http", "schemes: [http, https]", "ports: [443, 8443]"},
	{"", "", "methods: [GET]", "methods: [POST]", "methods: [GET, POST]", "methods: [HEAD]"},
	{"", "", "", "paths: [/a]", "paths: [/a/]", "paths: [/A]", `paths: ["/a/*"]`, `paths: ["/a/**"]`, `paths: ["/**"]`, `paths: ["/**/b"]`, `paths: [/b, /a/b]`, `paths: ["/*"]`, "paths: [/a%2Fb]"},
	{"", "", "", "", "query: {q: a}", "query: {q: [a, b]}"},
	{"", "", "", "", "", "mcp: {tools: [ls]}", "mcp: {tools: [ls, rm]}", `mcp: {tools: ["*"]}`, "mcp: {methods: [tools/call, ping]}"},
	{"", "", "", "", "", "when: request.json.n > 1", `when: "mcp.tool == 'ls'"`, `when: "task.id == ''"`, `when: "'m' in task.marks"`,
		`when: "'m' in task.marks || request.json.n > 1"`, `when: "'m' in task.marks && request.query.q == 'a' || 'n' in task.marks"`},
	{"", "", "", "marks: [m]", "marks: [m, n]", "encoded_slashes: true"},
}

var apiParts = [][]string{
	{"host: a.test"},
	{"", "", "", "", "", "", "", "protocol: websocket"},
	{"", "", "", "methods: [POST]"},
	{"", "", "", "", "paths: [/graphql]", `paths: ["/o/**"]`, "paths: [/responses]"},
	{"", "git: {refs: [main]}", `git: {refs: ["*"]}`, `git: {repos: ["o/*"]}`, "git: {repos: [o/r], actions: [write, delete]}", `git: {refs: ["${task.id}"]}`, "git: {actions: [delete]}"},
	{"", "graphql: {queries: [a]}", `graphql: {queries: ["*"], mutations: [updateRef]}`, "graphql: {queries: [a], arguments: {x: [y]}}", `graphql: {queries: [a], arguments: {x: ["*"]}}`},
	{"", "model: {names: [m]}", `model: {names: ["*"]}`, "model: {features: [mcp]}", `model: {names: [m], features: ["*"]}`},
	{"", "", "", "", `when: "graphql.field == 'a'"`, "marks: [m]"},
}

func (g generator) apiRequest() Request {
	choices := [][2]string{
		{"POST https://a.test" + g.pick("/o/r", "/o/s", "/O/r", "/p/r") + "/git-receive-pack", g.pick("0000", "x0000", pushing(g.pick("", ":")+"refs/heads/"+g.pick("main", "t", "b")))},
		{"PUT https://a.test/repos/o/r/" + g.pick("contents/a", "pulls/1/merge"), g.pick("x", "{}", `{"branch":"main"}`)},
		{"POST https://a.test/graphql", g.pick("{}", gql("{a}"), gql("{a b}"), gql(`{a(x: "y")}`), gql(`{a(x: "z")}`), gql("mutation {updateRef}"))},
		{g.pick("POST https", "POST https", "wss") + "://a.test/responses", g.pick("x", "{}", `{"model":"m"}`, `{"model":"n"}`, `{"model":"m","mcp_servers":[1]}`)},
		{"GET https://a.test/o/r/info/refs?service=git-receive-pack", ""},
	}
	choice := choices[g.IntN(len(choices))]
	request := send(g.t, choice[0], choice[1])
	request.Task.ID, request.Headers = "t", map[string]string{"content-type": "application/json"}
	if strings.HasSuffix(choice[1], "0000") {
		request.Headers["content-type"] = pushMedia
		request.Body = AsPush.Read(request, []byte(choice[1]))
	} else if request.Path == "/responses" {
		request.Body = (AsJSON | AsCall).Read(request, []byte(choice[1]))
	}
	return request
}

type draftRule struct {
	effect string
	parts  []string
}

type draftPolicy struct {
	limit, audit bool
	rules        []draftRule
}

func (d draftPolicy) String() string {
	lists := map[bool][]string{}
	for i, r := range d.rules {
		parts := append(slices.DeleteFunc(slices.Clone(r.parts), func(part string) bool { return part == "" }), fmt.Sprint("name: r", i))
		if r.effect != Gate {
			parts = append(parts, "effect: "+r.effect)
		}
		lists[r.effect == Gate] = append(lists[r.effect == Gate], "\n {"+strings.Join(parts, ", ")+"}")
	}
	text := header + "rules: [" + strings.Join(lists[false], ",") + "]\ngates: [" + strings.Join(lists[true], ",") + "]\n"
	if d.audit && !d.limit {
		text += "mode: audit\n"
	}
	return text
}

func (d draftPolicy) parse() (*Policy, error) {
	return parse("p", []byte(d.String()), d.limit, Document{})
}

func (g generator) layer(d draftPolicy) Layer {
	p, err := d.parse()
	require.NoError(g.t, err)
	return Layer{Policy: p, Limit: d.limit}
}

// vary changes some parts of a rule, until it is valid.
func (g generator) vary(r draftRule, changes int) draftRule {
	for {
		next := draftRule{r.effect, slices.Clone(r.parts)}
		for range changes {
			i := g.IntN(len(ruleParts))
			next.parts[i] = g.pick(map[bool][][]string{false: ruleParts, true: apiParts}[g.apis][i]...)
		}
		if _, err := (draftPolicy{rules: []draftRule{next}}).parse(); err == nil {
			return next
		}
	}
}

func (g generator) rule(effects ...string) draftRule {
	r := draftRule{g.pick(effects...), make([]string, len(ruleParts))}
	r.parts[0] = "host: a.test"
	return g.vary(r, g.IntN(12))
}

func (g generator) policy(limit bool) draftPolicy {
	d := draftPolicy{limit: limit, audit: g.IntN(6) == 0}
	for range 1 + g.IntN(6) {
		d.rules = append(d.rules, g.rule(Allow, Allow, Allow, Deny, Gate))
	}
	return d
}

func (g generator) requests(n int) (requests []Request) {
	for range n {
		if g.apis {
			requests = append(requests, g.apiRequest())
			continue
		}
		host := g.pick("a.test", "a.test", "a.test", "x.a.test", "b.test") + g.pick(":443", ":443", ":443", ":443", ":80", ":8443")
		line := g.pick("GET https", "GET https", "POST https", "POST https", "HEAD https", "GET http", "wss") + "://" + host +
			g.pick("/", "/a", "/a", "/a/", "/A", "/b", "/a/b", "/a/b/", "/a/c/b", "/a%2fb") + g.pick("", "", "?q=a", "?q=A", "?q=b", "?q=a&q=b")
		if g.IntN(8) == 0 {
			line = g.pick("tcp://", "tls://") + host
		}
		request := send(g.t, line, g.pick("", "x", `{}`, `{"n":1}`, `{"n":2}`, `{"N":2}`, call("ls", "{}"), call("rm", "{}"), call("LS", "{}"),
			`{"jsonrpc":"2.0","method":"ping","n":2}`, `{"jsonrpc":"2.0","method":"ping"}`, "["+call("ls", "{}")+","+call("rm", "{}")+"]"))
		request.Task.Marks = strings.Fields(g.pick("", "", "m", "n"))
		requests = append(requests, request)
	}
	return requests
}

// wider reports whether the second decision grants more, or marks less, than the first.
func wider(first, second Decision) bool {
	rank := map[string]int{Deny: 0, Gate: 1, Allow: 2}
	return rank[second.Effect] > rank[first.Effect] ||
		second.Effect != Deny && slices.ContainsFunc(first.Marks, func(mark string) bool { return !slices.Contains(second.Marks, mark) })
}

func TestNoGateMarkOrNarrowingWidensAccess(t *testing.T) {
	inBothWorlds(t, 1, noGateMarkOrNarrowingWidensAccess)
}

func noGateMarkOrNarrowingWidensAccess(t *testing.T, g generator) {
	effects := map[string]int{}
	for range 300 {
		d, narrowing := g.policy(false), g.policy(true)
		stricter := d
		stricter.rules = append(slices.Clone(d.rules), g.rule(Gate, Gate, Deny))
		stack := Stack{g.layer(d)}
		withStop, narrowed := Stack{g.layer(stricter)}, append(stack, g.layer(narrowing))
		for _, request := range g.requests(100) {
			before, marked := Decide(stack, request), request
			marked.Task.Marks = append(slices.Clone(request.Task.Marks), g.pick("m", "n"))
			for change, after := range map[string]Decision{
				"mark": Decide(stack, marked), "gate or deny": Decide(withStop, request), "narrowing": Decide(narrowed, request),
			} {
				if wider(before, after) {
					t.Fatalf("a %s widens %s\n%+v\n%+v\n%s\n%s", change, encode(marked), before, after, stricter, narrowing)
				}
			}
			effects[before.Effect]++
		}
	}
	require.Greater(t, min(effects[Allow], effects[Deny], effects[Gate]), 500)
}

func TestShortcutsDoNotChangeDecisions(t *testing.T) {
	inBothWorlds(t, 3, shortcutsDoNotChangeDecisions)
}

func shortcutsDoNotChangeDecisions(t *testing.T, g generator) {
	for range 200 {
		d := g.policy(false)
		d.rules = append(d.rules, g.policy(false).rules...)
		stack, everyRule := Stack{g.layer(d)}, Stack{g.layer(d)}
		x := &everyRule[0].Policy.index
		x.byHost, x.byPath = map[string][]int{}, pathNode{}
		for id := range x.rules {
			x.byHost[""], x.byPath.rules = append(x.byHost[""], id), append(x.byPath.rules, id)
		}
		for _, request := range g.requests(100) {
			want := Decide(everyRule, request)
			if ReadingOf(stack, request) == 0 {
				request.Body = nil
			}
			got := Decide(stack, request)
			got.Reason, got.Hint, got.Tools = want.Reason, want.Hint, want.Tools // which name the tool if the body was read
			require.Equal(t, want, got, "%s\n%s", request, d)
		}
	}
}

func TestWhatDiffCallsSafeGrantsNothingMore(t *testing.T) {
	inBothWorlds(t, 5, whatDiffCallsSafeGrantsNothingMore)
}

func whatDiffCallsSafeGrantsNothingMore(t *testing.T, g generator) {
	requests, safe := g.requests(400), 0
	base := stackOf(t, `rules: [{preset: public-internet}, {effect: allow, host: "*", protocol: tls}]`)
	for range 2000 {
		old := g.policy(g.IntN(4) == 0)
		next := draftPolicy{old.limit, old.audit != (g.IntN(10) == 0), slices.Clone(old.rules)}
		switch i := g.IntN(len(next.rules)); g.IntN(8) {
		case 0:
			next.rules = slices.Delete(next.rules, i, i+1)
		case 1:
			next.rules = append(next.rules, g.rule(Allow, Deny, Gate))
		case 2:
			if r := &next.rules[i]; r.effect != Allow {
				r.effect = g.pick(Deny, Gate)
			}
			fallthrough
		default:
			next.rules[i] = g.vary(next.rules[i], 2+4*g.IntN(2))
		}
		before, after := Stack{g.layer(old)}, Stack{g.layer(next)}
		if changes := Diff(before[0].Policy, after[0].Policy); changes.Widens || len(changes.Items) == 0 {
			continue
		}
		if safe++; old.limit {
			before, after = append(before, base...), append(after, base...)
		}
		for _, request := range requests {
			if was, is := Decide(before, request), Decide(after, request); wider(was, is) {
				t.Fatalf("%s\n%+v\n%+v\n%s\n%s", encode(request), was, is, old, next)
			}
		}
	}
	require.Greater(t, safe, 400)
}
