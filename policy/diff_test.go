package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDiff(t *testing.T) {
	rule := func(rest string) string { return "rules: [{name: r, effect: allow, " + rest + "}]\n" }
	whole := rule("host: a.test")
	// Each pair narrows, and the other way round it widens.
	for _, pair := range [][2]string{
		{whole, ""}, {rule(`host: "*.a.test"`), rule("host: x.a.test")}, {whole, rule("host: a.test, methods: [GET]")},
		{rule(`host: a.test, paths: ["/a/**"]`), rule(`host: a.test, paths: ["/a/*/b", "/a/c/**"]`)},
		{rule("host: a.test, mcp: {tools: [a, b]}"), rule("host: a.test, mcp: {tools: [a]}")},
		{whole, rule("host: a.test, when: request.json.n < 5")}, {whole, rule("host: a.test, marks: [m]")},
		{rule("host: a.test, marks: [m]"), rule("host: a.test, marks: [m], paths: [/a]")},
		{rule("host: a.test, encoded_slashes: true"), whole}, {whole, whole + "gates: [{host: a.test}]"},
		{whole + "gates: [{host: a.test, paths: [/a]}]", whole + `gates: [{host: a.test, paths: ["/*"]}]`},
		{"mode: audit", ""}, {"secrets: [a]", ""}, {"sandbox: {root: true}", ""}, {"sandbox: {writable: [/a]}", "sandbox: {writable: [/a/b]}"},
		{"", "purposes: [a]"}, {"purposes: [a, b]", "purposes: [a]"}, {"", "budgets: {requests: 5}"}, {"budgets: {bytes_out: 6}", "budgets: {bytes_out: 5}"},
	} {
		wide, narrow := mustParse(t, pair[0]), mustParse(t, pair[1])
		assert.False(t, Diff(wide, narrow).Widens, "%q: %v", pair, Diff(wide, narrow))
		assert.NotEmpty(t, Diff(wide, narrow).Items)
		assert.True(t, Diff(narrow, wide).Widens, "%q", pair)
	}
	assert.False(t, Diff(mustParse(t, whole), mustParse(t, "rules: [{name: other, effect: allow, host: a.test}]")).Widens)
	assert.True(t, Diff(mustLimit(t, whole).Policy, mustLimit(t, "rules: []").Policy).Widens)
	assert.Contains(t, Diff(examplePolicy(t, "mcp.yaml"), Default).Items, Change{true, "the tier changes from assurance to development"})
}
