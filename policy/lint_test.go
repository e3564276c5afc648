package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLint(t *testing.T) {
	const private = "rules:\n- {effect: allow, host: a.test, methods: [GET], marks: [private]}\n"
	secrets := map[string][]string{"wide": {"*.a.test"}, "plain": {"a.test"}}
	for body, want := range map[string]string{
		"rules: [{preset: apt}, {preset: git-read}]": "",
		"mode: audit":           "3 risky audit_mode",
		"sandbox:\n root: true": "4 advice root",
		`rules: [{effect: allow, host: "*", methods: GET}]`:                     "3 risky any_host",
		`rules: [{effect: allow, host: "*.a.test"}]`:                            "3 advice wildcard_host, 3 advice whole_host",
		"rules: [{effect: allow, host: a.test, protocol: tls}]":                 "3 risky uninspected",
		"rules: [{effect: allow, host: a, scheme: http, paths: /a}]":            "3 advice plain_http",
		"rules: [{effect: allow, host: a, query: {api_key: 0123456789abcdef}}]": "3 risky literal_credential",
		"secrets: [wide]": "3 risky broad_secret, 3 advice unused_secret",
		"secrets: [plain]\nrules: [{effect: allow, host: a.test, methods: [PUT]}]":                "3 risky broad_secret",
		"secrets: [other]\nrules: [{preset: go}]":                                                 "4 risky private_data_way_out",
		private + "- {effect: allow, host: b.test, methods: [POST]}":                              "5 risky private_data_way_out",
		private + "- {effect: allow, host: b.test, methods: [POST], paths: [/a]}":                 "",
		private + "- {preset: go}\ngates: [{host: \"*\", when: \"'private' in task.marks\"}]":     "",
		private + "- {preset: go}\ngates: [{host: \"*\", when: \"'privat' in task.marks\"}]":      "5 risky private_data_way_out, 6 advice unknown_mark",
		private + "- {effect: deny, host: b.test}\ngates: [{host: a.test, methods: [PUT]}]":       "5 advice never_matches, 6 risky never_matches",
		private + "- {effect: deny, host: a.test, when: \"'cookie' in request.headers\"}":         "5 risky never_matches",
		private + "- {effect: deny, host: a.test, when: \"request.headers['x-api-key'] != ''\"}":  "5 risky never_matches",
		"rules:\n- {effect: allow, host: a, protocol: tls}\n- {effect: deny, host: a, paths: /a}": "4 risky uninspected, 4 advice blocked_channel",
	} {
		var got []string
		for _, f := range LintWithSecrets(mustParse(t, body), secrets) {
			got = append(got, fmt.Sprint(f.Line, " ", f.Severity, " ", f.Code))
		}
		assert.Equal(t, want, strings.Join(got, ", "), body)
	}
	for _, name := range []string{"support.yaml", "mcp.yaml", "build.yaml"} {
		assert.False(t, Risky(Lint(examplePolicy(t, name))), name)
	}
	assert.Empty(t, Lint(mustLimit(t, string(example(t, "ceiling.limit.yaml"))).Policy))
	root, err := Parse("p", []byte("{version: 1, tier: assurance, sandbox: {root: true}}"))
	require.NoError(t, err)
	assert.True(t, Risky(Lint(root)))
}

func TestSummary(t *testing.T) {
	s := Summarize(examplePolicy(t, "support.yaml"), map[string][]string{"collab": {"api.collab.test"}})
	assert.Contains(t, s.Discover, `a placeholder for secret "collab" in $COLLAB_TOKEN, filled in for api.collab.test`)
	assert.Contains(t, s.Reach, "pay.test over https")
	assert.Contains(t, s.Do, `PUT to api.collab.test at /v1/drafts/* (rule "draft", enforced at request level)`)

	token := "ghp_" + strings.Repeat("a", 36)
	p := mustParse(t, "rules: [{effect: allow, host: a.test, paths: [/hook/"+token+"]}]")
	assert.True(t, Risky(Lint(p)))
	assert.NotContains(t, fmt.Sprint(Summarize(p, nil), Lint(p), Diff(Default, p)), token)
}
