package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLayers(t *testing.T) {
	policy := Layer{Name: "p@1", Policy: mustParse(t, `secrets: [a, b]
budgets: {requests: 10, connections: 4}
rules: [{effect: allow, hosts: [a.test, b.test]}, {effect: allow, host: db.test, protocol: tcp, port: 5432}]`)}
	bound := mustLimit(t, `{budgets: {requests: 20, connections: 2, bytes_out: 5},
 rules: [{effect: allow, hosts: [a.test, c.test], marks: [seen]}, {effect: allow, host: c.test, protocol: tls}]}`)
	stack := Stack{bound, policy}
	requireOutcomes(t, stack, map[string]string{"https://a.test/": Allow, "https://b.test/": CodeNoRule, "https://c.test/": CodeNoRule})
	assert.Equal(t, []string{"seen"}, Decide(stack, ask(t, "https://a.test/")).Marks)
	assert.Equal(t, "p@1", Decide(stack, ask(t, "https://a.test/")).Layer)
	d := Decide(stack, ask(t, "https://b.test/"))
	assert.Equal(t, "no rule of ceiling allows GET https://b.test/", d.Reason)
	assert.Nil(t, d.Hint, "a rule in the policy would not help")
	assert.Equal(t, Budgets{Requests: 10, Connections: 2, BytesOut: 5}, stack.Budgets())
	assert.Equal(t, []string{"a.test", "b.test"}, stack.Hosts(ChannelHTTP))
	assert.Equal(t, ChannelTCP, ChannelFor(stack, "db.test", 5432))
	assert.Equal(t, ChannelHTTP, ChannelFor(stack, "db.test", 5433))
	assert.Equal(t, ChannelHTTP, ChannelFor(stack, "c.test", 443), "a limit opens no channel")

	current := Layer{Name: "p@2", Policy: mustParse(t, "secrets: [b, c]")}
	assert.Equal(t, []SecretUse{{"b", "B"}}, append(stack, current).Secrets())
	assert.Equal(t, ChannelHTTP, ChannelFor(append(stack, current), "db.test", 5432))

	requireOutcomes(t, Stack{policy, mustLimit(t, "rules: [{effect: deny, host: b.test}]")},
		map[string]string{"https://a.test/": Allow, "https://b.test/": CodeDeniedByRule})
	for _, nothing := range []Stack{nil, {bound}, {{Policy: bound.Policy}}, {{Policy: policy.Policy, Limit: true}}, {policy, {Name: "lost"}}, alone(Default)} {
		assert.Equal(t, CodeNoRule, outcome(nothing, ask(t, "https://a.test/")))
		assert.Empty(t, nothing.Secrets())
	}
}

func TestAuditMode(t *testing.T) {
	audit := stackOf(t, `mode: audit
rules: [{effect: deny, host: no.test}]
gates: [{host: gated.test}, {host: broken.test, when: "request.headers.missing == 'a'"}]`)
	for line, code := range map[string]string{"https://a.test/": CodeNoRule, "https://no.test/": CodeDeniedByRule} {
		d := Decide(audit, ask(t, line))
		assert.Equal(t, []any{Allow, true, code}, []any{d.Effect, d.WouldDeny, d.Code})
	}
	requireOutcomes(t, audit, map[string]string{"https://gated.test/": CodeGated, "https://broken.test/": CodeConditionError})
	assert.Equal(t, CodeDeniedByRule, outcome(append(audit, mustLimit(t, "rules: [{effect: deny, host: a.test}]")), ask(t, "https://a.test/")))
	assert.Equal(t, CodeNoRule, outcome(append(audit, alone(Default)...), ask(t, "https://a.test/")))
	asLimit := Stack{{Policy: mustParse(t, "rules: [{effect: allow, host: no.test}]")}, {Policy: audit[0].Policy, Limit: true}}
	assert.Equal(t, CodeDeniedByRule, outcome(asLimit, ask(t, "https://no.test/")))
}
