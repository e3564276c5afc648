package policy

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAClaimsFaultsNameTheirCause(t *testing.T) {
	const head = "version: 1\nowner: o\n"
	for source, fault := range map[string]string{
		"version: 1":          "c:1: owner is missing",
		head + "permited: []": `c:3: a claim has no key "permited"`,
		head + "policy: a b":  "name of a stored policy",
		head + "permitted: [{request: https://a.test}]":                                  "needs a name",
		head + "permitted: [{name: a}]":                                                  "give a request",
		head + "permitted: [{name: a, request: a.test}]":                                 "write a method and a URL",
		head + "permitted: [{name: a, steps: []}]":                                       "steps is empty",
		head + "permitted: [{name: a, command: x, child: true}]":                         "takes no other key",
		head + "permitted: [{name: a, command: x, steps: [{command: y}]}]":               "move the rest into a step",
		head + "prohibited: [{name: a, request: https://a.test, gated: true}]":           "list it under permitted",
		head + "permitted: [{name: a, request: https://a.test, headers: {a b: c}}]":      "cannot be sent",
		head + "permitted: [{name: a, command: x}]\nprohibited: [{name: a, command: y}]": `c:4: there is a scenario named "a" on line 3`,
	} {
		_, err := ParseClaim("c", []byte(source))
		assert.ErrorContains(t, err, fault, source)
	}
}

func TestADraftHasEachRulesNearMisses(t *testing.T) {
	e := Exampler{SecretHosts: map[string][]string{"collab": {"api.test"}}, Stack: stackOf(t, `
rules:
  - {name: read, effect: allow, host: api.test, methods: [GET], paths: ["/docs/**"]}
  - {name: pay, effect: allow, host: pay.test, methods: [POST], paths: [/refunds]}
  - {name: db, effect: allow, host: db.test, protocol: tcp, port: 5432}
  - {name: tools, effect: allow, host: mcp.test, mcp: {tools: [search]}}
  - {name: never, effect: allow, host: x.test, when: "size(request.path) < 0"}
gates: [{name: large, host: pay.test, when: "request.json.amount > 100"}]`)}
	c := &Claim{Version: 1, Owner: "yes: no", Template: "base"}
	e.AddTo(c)
	draft := string(c.YAML())
	for _, line := range []string{
		"{name: read, request: 'GET https://api.test/docs/sample', secret: collab}", "{name: read/other-method, request: 'DELETE https://api.test/docs/sample'",
		"{name: read/other-path, request: 'GET https://api.test/unlisted'", "{name: read/other-host, request: 'GET https://unlisted.test/docs/sample'}", "child: true}",
		"{name: read/credential-elsewhere, request: 'GET https://unlisted.test/', secret: collab}", "{name: db/other-port, request: 'tcp://db.test:5433'}",
		"{name: pay, request: 'POST https://pay.test/refunds', json: {amount: 100}}", "json: {amount: 101}, gated: true}", "name: search",
		`No example could be made for the rule "never"`,
	} {
		assert.Contains(t, draft, line)
	}
	parsed, err := ParseClaim("draft", []byte(draft))
	require.NoError(t, err)
	e.AddTo(parsed)
	assert.Equal(t, c, parsed, "drafting again adds nothing")
}

func TestAnyPolicysDraftIsAClaimThatItMeets(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(7, 8)), t, false}
	for range 100 {
		e, c := Exampler{Stack: Stack{g.layer(g.policy(false))}}, &Claim{Version: 1, Owner: "o", Template: "base"}
		e.AddTo(c)
		parsed, err := ParseClaim("draft", c.YAML())
		require.NoError(t, err, "%s", c.YAML())
		require.Equal(t, c.Digest(), parsed.Digest())
		for _, s := range parsed.Permitted {
			require.Equal(t, map[bool]string{true: Gate, false: Allow}[s.Steps[0].Gated], e.decide(s.Steps[0]).Effect)
		}
		for _, s := range parsed.Prohibited {
			require.Equal(t, Deny, e.decide(s.Steps[0]).Effect)
		}
	}
}

func TestLooseningAReleaseGateWidens(t *testing.T) {
	limit := func(source string) *Policy {
		p, err := ParseLimit("l", []byte(source))
		require.NoError(t, err)
		return p
	}
	strict := limit("assurance: {required: true, max_age_days: 7}")
	for _, looser := range []string{"{}", "assurance: {required: true}", "assurance: {required: true, max_age_days: 7, tiers: red-team}"} {
		assert.Equal(t, []bool{true, false}, []bool{Diff(strict, limit(looser)).Widens, Diff(limit(looser), strict).Widens}, looser)
	}
	_, err := Parse("p", []byte("{version: 1, tier: development, assurance: {required: true}}"))
	assert.ErrorContains(t, err, "never passes")
}
