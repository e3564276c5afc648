package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tiered(t *testing.T, tier, rest string, limits ...string) Stack {
	t.Helper()
	p, err := Parse("p", []byte("version: 1\ntier: "+tier+"\n"+rest))
	require.NoError(t, err)
	again, err := Parse("p", p.Canonical())
	require.NoError(t, err)
	require.Equal(t, p.Digest(), again.Digest())
	stack := Stack{{Name: "p", Policy: p}}
	for _, source := range limits {
		limit, err := ParseLimit("limit", []byte(source))
		require.NoError(t, err)
		stack = append(stack, Layer{Name: "limit", Policy: limit, Limit: true})
	}
	return stack
}

func decideOn(t *testing.T, stack Stack, line string) Decision {
	request, err := ParseRequest(line)
	require.NoError(t, err)
	return Decide(stack, request)
}

func TestEveryMatchingGateHolds(t *testing.T) {
	const rules = "rules: [{effect: allow, host: a.test}]\ngates: [{name: g, host: a.test, approval: {groups: [sec], quorum: 2}}]"
	const ceiling = "gates: [{name: c, host: a.test, approval: {owner: false, timeout_seconds: 5}}]"
	assert.Equal(t, []Hold{
		{Rule: "g", Layer: "p", Groups: []string{"sec"}, Quorum: 2, Owner: true, TimeoutSeconds: 600, WaitSeconds: 45},
		{Rule: "c", Layer: "limit", Quorum: 1, TimeoutSeconds: 5, WaitSeconds: 45},
	}, decideOn(t, tiered(t, "development", rules, ceiling), "https://a.test/").Holds)
	assert.False(t, decideOn(t, tiered(t, "assurance", rules), "https://a.test/").Holds[0].Owner)
}

func TestOnlyAMissingRuleCanBeAskedFor(t *testing.T) {
	stack := tiered(t, "assurance", "rules: [{effect: deny, host: denied.test}]\ngates: [{name: g, host: a.test}]",
		`rules: [{effect: allow, hosts: [a.test, denied.test]}]`)
	for _, line := range []string{"https://denied.test/", "https://outside.test/", "tcp://a.test:5432", "wss://a.test/", "https://a.test/x%2Fy", "https://a.test/../x"} {
		assert.False(t, decideOn(t, stack, line).Askable, line)
	}
	denial := decideOn(t, stack, "https://a.test/")
	require.True(t, denial.Askable)
	holds := denial.Asked(stack).Holds
	require.Len(t, holds, 2, "its gates still hold")
	assert.True(t, holds[1].Widens)
	assert.False(t, decideOn(t, nil, "https://a.test/").Askable)
}

func TestSteps(t *testing.T) {
	stack := tiered(t, "development", `steps: [{step: command, match: ["RM -rf", "git * --force"]}, {step: download}]`, "steps: [{step: start, match: red-team}]")
	for step, held := range map[Act]bool{
		{StepCommand, "cd / && rm   -RF x"}: true, {StepCommand, `'rm' "-rf"`}: true, {StepCommand, "git push --force"}: true, {StepCommand, ""}: true,
		{StepCommand, "git push"}: false, {StepDownload, ""}: true, {StepStart, "red-team"}: true, {StepStart, "assurance"}: false, {StepWiden, ""}: false,
	} {
		assert.Equal(t, held, HoldsOn(stack, step) != nil, step)
	}
}

func TestKillFor(t *testing.T) {
	stack := tiered(t, "development", "kill: [{after: medium}]", "kill: [{after: decoy_used, mode: destroy, scope: task}]")
	_, layer := KillFor(stack, "budget_exhausted", "low")
	assert.Empty(t, layer)
	kill, layer := KillFor(stack, "escape_attempt", "high")
	assert.Equal(t, []string{KillQuarantine, KillSession, "p"}, []string{kill.Mode, kill.Scope, layer})
	kill, _ = KillFor(stack, "decoy_used", "high")
	assert.Equal(t, []string{KillDestroy, KillTask}, []string{kill.Mode, kill.Scope})
}

func TestLooserTermsWiden(t *testing.T) {
	gate := func(terms string) string {
		return "rules: [{effect: allow, host: a.test}]\ngates: [{name: g, host: a.test, approval: {" + terms + "}}]"
	}
	for _, pair := range [][2]string{
		{gate("quorum: 2"), gate("")}, {gate("groups: a"), gate("groups: [a, b]")}, {gate("groups: a"), gate("")},
		{gate("owner: false"), gate("")}, {gate(""), gate("owner: true")},
		{"steps: [{step: command}]", "steps: [{step: command, match: rm}]"}, {"steps: [{step: widen}]", ""},
		{"steps: [{step: delete, approval: {quorum: 2}}]", "steps: [{step: delete}]"}, {"kill: [{after: [high, denial_burst]}]", "kill: [{after: high}]"},
	} {
		strict, loose := tiered(t, "development", pair[0])[0].Policy, tiered(t, "development", pair[1])[0].Policy
		assert.True(t, Diff(strict, loose).Widens, pair)
		assert.False(t, Diff(loose, strict).Widens, pair)
	}
}

func TestFaultsInTerms(t *testing.T) {
	for source, message := range map[string]string{
		"gates: [{host: a.test, approval: {quorom: 2}}]":                `did you mean "quorum"`,
		"rules: [{effect: allow, host: a.test, approval: {quorum: 2}}]": `a rule has no key "approval"`,
		"steps: [{step: download, match: /a}]":                          "takes no match",
		"steps: [{match: rm}]":                                          "step is missing",
		"kill: [{after: decoy_use}]":                                    `did you mean "decoy_used"`,
	} {
		_, err := ParseLimit("f", []byte(source))
		assert.ErrorContains(t, err, message)
	}
}
