package policy

import (
	"encoding/json"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllowMeansOnlyWhatItNames(t *testing.T) {
	requireOutcomes(t, stackOf(t, `rules:
- {effect: allow, host: a.test, methods: [GET], paths: ["/docs/**", "/files/*.txt", "/one/*", "/a/**/z", /star/%2A]}
- {effect: allow, host: "*.b.test", scheme: http}
- {effect: allow, host: c.test, port: 8443}
- {effect: allow, host: Bücher.test., protocol: websocket}`), map[string]string{
		"https://a.test/docs/x/y": Allow, "https://a.test/docs/": Allow, "https://a.test/%64ocs/x": Allow,
		"https://a.test/docs": CodeNoRule, "https://a.test/Docs/x": CodeNoRule, "https://a.test/docsx/y": CodeNoRule,
		"https://a.test/files/a.txt": Allow, "https://a.test/files/a/b.txt": CodeNoRule,
		"https://a.test/one/x": Allow, "https://a.test/one/": CodeNoRule, "https://a.test/one/x/": CodeNoRule,
		"https://a.test/a/z": Allow, "https://a.test/a/z/b/z": Allow, "https://a.test/a/z/b": CodeNoRule,
		"https://a.test/star/*": Allow, "https://a.test/star/x": CodeNoRule,
		"POST https://a.test/docs/x": CodeNoRule, "HEAD https://a.test/docs/x": CodeNoRule,
		"http://a.test/docs/x": CodeNoRule, "http://a.test:443/docs/x": CodeNoRule, "https://a.test:8443/docs/x": CodeNoRule,
		"wss://a.test/docs/x": CodeNoRule, "tls://a.test": CodeNoRule, "tcp://a.test:443": CodeNoRule,
		"http://x.y.b.test/": Allow, "http://b.test/": CodeNoRule, "http://xb.test/": CodeNoRule, "https://x.b.test/": CodeNoRule,
		"https://c.test:8443/": Allow, "https://c.test/": CodeNoRule,
		"wss://xn--bcher-kva.test/": Allow, "https://xn--bcher-kva.test/": CodeNoRule,
	})
}

func TestDeniesAndGatesErrTowardsMatching(t *testing.T) {
	const open = `rules:
- {effect: allow, host: a.test, schemes: [http, https], ports: [80, 443, 8443], encoded_slashes: true}
- {effect: allow, host: a.test, protocol: websocket}
`
	const target = `host: a.test, methods: [GET], paths: [/v1/keys, "/admin/**", "/users/*/token"]}`
	for want, stop := range map[string]string{CodeDeniedByRule: "- {effect: deny, " + target, CodeGated: "gates:\n- {" + target} {
		stack := stackOf(t, open+stop)
		for _, line := range []string{
			"https://a.test/v1/keys", "https://a.test/v1/keys/", "https://a.test/V1/KEYS", "https://a.test/v1/%6beys",
			"https://a.test/v1/keys.", "https://a.test/v1/keys%20", "https://a.test/v1/\u212aey\u017f", "https://a.test/v1/ｋeys",
			"https://a.test/v1%2fkeys", "https://a.test/users/a%2Fb/token", "https://a.test/admin", "HEAD https://a.test/v1/keys",
			"http://a.test/v1/keys", "https://a.test:8443/v1/keys", "wss://a.test/v1/keys",
		} {
			assert.Equal(t, want, outcome(stack, ask(t, line)), line)
		}
		requireOutcomes(t, stack, map[string]string{"https://a.test/v1/keyspace": Allow, "POST https://a.test/v1/keys": Allow})
	}
}

func TestAmbiguityIsRefusedInAuditModeToo(t *testing.T) {
	stack := stackOf(t, "mode: audit\nrules: [{effect: allow, host: a.test}]")
	for _, host := range []string{"a.test", "other.test"} {
		for _, path := range []string{
			"", "*", "a", "/a/../b", "/a/./b", "/a/..", "/%2e%2E/b", "/.%2e/b", "/..%20/b", "/a%2fb", "/a%5cb", `/a\b`, "//a", "/a//b",
			"/a;x=1", "/a%3bx", "/a%00", "/a%0d%0a", "/a\tb", "/%252e", "/%25%32%65", "/%25u002e", "/%zz", "/%", "/%c0%af", "/\xff",
			"/a#b", "/a?b", "/a b", "/a／b", "/．．/b", "/" + strings.Repeat("a", maxPath),
		} {
			request := ask(t, "https://"+host)
			request.Path = path
			assert.Equal(t, CodeAmbiguousPath, outcome(stack, request), "%.40q", path)
		}
	}
	for header, want := range map[string]string{
		"x-http-method-override": CodeMethodOverride, "x-http-method": CodeMethodOverride, "x_method_override": CodeMethodOverride,
		"x-original-url": CodeAmbiguousPath, "x-request-id": Allow,
	} {
		request := ask(t, "https://a.test/")
		request.Headers = map[string]string{header: "DELETE"}
		assert.Equal(t, want, outcome(stack, request), header)
	}
	requireOutcomes(t, stack, map[string]string{
		"https://a.test/?_method=PUT": CodeMethodOverride, "https://a.test/?a=1;%5FMethod=PUT": CodeMethodOverride,
		"https://a.test/?.method=PUT": CodeMethodOverride, "https://a.test/?_method[]=PUT": CodeMethodOverride,
		"https://a.test/?payment_method=card&a=1&a=2": Allow, "https://a.test/100%25/a...b/.well-known/caf%C3%A9": Allow,
		"CONNECT https://a.test/": CodeInvalidRequest, "https://192.0.2.1/": CodeInvalidRequest,
	})
	assert.Equal(t, CodeMethodOverride, outcome(stack, send(t, "POST https://a.test/", `{"_method":"DELETE"}`)))
	for _, change := range []func(*Request){
		func(r *Request) { r.Method = "delete" }, func(r *Request) { r.Host = "A.test" },
		func(r *Request) { r.Channel = "" }, func(r *Request) { r.Scheme = "" },
	} {
		request := ask(t, "https://a.test/")
		change(&request)
		assert.Equal(t, CodeInvalidRequest, outcome(stack, request))
	}
}

func TestEncodedSlashes(t *testing.T) {
	stack := stackOf(t, `rules: [{effect: allow, host: a.test, paths: ["/projects/*/issues"], encoded_slashes: true}, {effect: allow, host: a.test, paths: ["/docs/**"]}]`)
	wanted := map[string]string{
		"https://a.test/projects/a%2Fb/issues": Allow, "https://a.test/docs/a%2Fb": CodeAmbiguousPath,
		"https://a.test/projects/..%2Fb/issues": CodeAmbiguousPath, "https://a.test/projects/%2Fb/issues": CodeAmbiguousPath,
	}
	requireOutcomes(t, stack, wanted)
	requireOutcomes(t, append(stack, mustLimit(t, "rules: [{effect: allow, host: a.test}]")), wanted)
}

func TestQueryConditions(t *testing.T) {
	for _, deny := range []string{`query: {dry_run: "no*"}`, `when: "has(request.query.dry_run) && request.query.dry_run == 'no' || false"`} {
		requireOutcomes(t, stackOf(t, "rules:\n- {effect: allow, host: a.test}\n- {effect: deny, host: a.test, "+deny+"}"), map[string]string{
			"https://a.test/": Allow, "https://a.test/?dry_run=yes&tag=a&tag=b": Allow, "https://a.test/?dry%5Frun=n%6f": CodeDeniedByRule,
			"https://a.test/?dry_run=no&dry_run=yes": CodeAmbiguousQuery, "https://a.test/?Dry_Run=no": CodeAmbiguousQuery,
			"https://a.test/?dry.run=no": CodeAmbiguousQuery, "https://a.test/?dry_run[]=no": CodeAmbiguousQuery,
			"https://a.test/?dry_run=yes&dry_run[a]=no": CodeAmbiguousQuery, "https://a.test/?a=1;dry_run=no": CodeAmbiguousQuery,
			"https://a.test/?dry_run=%zz": CodeAmbiguousQuery, "https://a.test/?dry_run=no%00": CodeAmbiguousQuery,
		})
	}
}

func TestUninspectedChannelsAreNoWayRound(t *testing.T) {
	const open = "rules:\n- {effect: allow, host: a.test, protocol: tls}\n- {effect: allow, host: a.test, protocol: tcp, port: 5432}\n"
	for stop, want := range map[string][2]string{
		"": {Allow, Allow},
		"- {effect: deny, host: a.test, paths: [/admin]}":                                  {CodeInspectionRequired, CodeInspectionRequired},
		"- {effect: deny, host: a.test, protocol: http, port: 443, methods: [PUT]}":        {CodeInspectionRequired, Allow},
		"- {effect: deny, host: a.test, protocol: websocket}":                              {CodeDeniedByRule, CodeDeniedByRule},
		"gates: [{host: a.test, when: request.json.n > 1}]":                                {CodeInspectionRequired, CodeInspectionRequired},
		"gates: [{host: a.test, port: 5432}]":                                              {Allow, CodeGated},
		`- {effect: deny, host: a.test, paths: [/admin], when: "'private' in task.marks"}`: {Allow, Allow},
	} {
		stack := stackOf(t, open+stop)
		assert.Equal(t, want, [2]string{outcome(stack, ask(t, "tls://a.test")), outcome(stack, ask(t, "tcp://a.test:5432"))}, stop)
		assert.Equal(t, LevelDestination, Decide(stack, ask(t, "tls://a.test")).Level)
	}
	sockets := stackOf(t, "rules:\n- {effect: allow, host: a.test, protocol: websocket}\n- {effect: deny, host: a.test, methods: [POST], mcp: {tools: [rm]}}")
	assert.Equal(t, CodeInspectionRequired, outcome(sockets, ask(t, "wss://a.test/mcp")))
}

func TestPurposesLevelsAndReasons(t *testing.T) {
	stack := alone(examplePolicy(t, "support.yaml"))
	request := send(t, "POST https://pay.test/v1/refunds?key=hidden", `{"amount":500}`)
	assert.Equal(t, CodeWrongPurpose, outcome(stack, request))
	request.Task.Purpose = "support-triage"
	assert.Equal(t, Decision{
		Effect: Gate, Code: CodeGated, Rule: "large-refund", Layer: "p@1", Level: LevelBusiness,
		Reason: `gate "large-refund" of p@1 holds POST https://pay.test/v1/refunds for a person to approve`,
		Holds:  []Hold{{Rule: "large-refund", Layer: "p@1", Quorum: 1, TimeoutSeconds: 600, WaitSeconds: 45}},
	}, Decide(stack, request))
	request.Host, request.Path = "api.collab.test", "/v1/uploads"
	assert.Equal(t, LevelRequest, Decide(stack, request).Level)
	request.Host = "other.test"
	assert.Equal(t, LevelDestination, Decide(stack, request).Level)
	assert.Equal(t, CodeNoRule, outcome(stackOf(t, "gates: [{host: other.test}]"), request), "a gate grants nothing")
}

func TestABroaderRuleIsNoWayRoundAMark(t *testing.T) {
	stack := stackOf(t, `rules:
- {effect: allow, host: a.test, paths: ["/private/**"], marks: [private]}
- {effect: allow, host: a.test}
- {effect: allow, host: a.test, protocol: tls}`)
	for _, line := range []string{"https://a.test/private/a", "https://a.test/PRIVATE/a", "tls://a.test"} {
		assert.Equal(t, []string{"private"}, Decide(stack, ask(t, line)).Marks, line)
	}
	assert.Empty(t, Decide(stack, ask(t, "https://a.test/public")).Marks)
}

func TestARecordedRequestIsDecidedTheSame(t *testing.T) {
	stack := stackOf(t, `rules: [{effect: allow, host: a.test, when: "request.json == null || request.json.a == '<b>'"}]`)
	for _, body := range []string{`{ "a": "<b>" }`, `{"a":1}`, `null`, `{"a":1,"a":2}`, ``} {
		request := send(t, "POST https://a.test/", body)
		recorded, err := json.Marshal(Observed{request, Decide(stack, request)})
		require.NoError(t, err)
		var o Observed
		require.NoError(t, json.Unmarshal(recorded, &o))
		var shared sync.WaitGroup
		for range 4 {
			shared.Go(func() { assert.Equal(t, o.Decision, Decide(stack, o.Request), body) })
		}
		shared.Wait()
	}
}
