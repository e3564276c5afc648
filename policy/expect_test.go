package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunTests(t *testing.T) {
	p := examplePolicy(t, "support.yaml")
	results, err := RunTests(p, "t.yaml", example(t, "support.tests.yaml"))
	require.NoError(t, err)
	require.Len(t, results, 9)
	for _, result := range results {
		assert.True(t, result.Passed, result.Failure)
	}
	const draft = "tests:\n- {request: PUT https://api.collab.test/v1/drafts/1, "
	for rest, want := range map[string]string{
		"expect: deny}": "expected deny, got allow", "expect: allow, rule: read}": `expected rule "read"`,
		"expect: allow, code: gated}": "expected code", "expect: allow, marks: [a]}": "expected marks",
	} {
		results, err := RunTests(p, "t.yaml", []byte(draft+rest))
		require.NoError(t, err)
		assert.False(t, results[0].Passed)
		assert.Contains(t, results[0].Failure, want)
	}
	for source, want := range map[string]string{
		draft + "expected: allow}": `t.yaml:2: a test has no key "expected"; did you mean "expect"?`, "tests: []": "there are no tests",
		"tests: [{request: a.test, expect: deny}]": "write a method and a URL", draft + "expect: allow, json: [0x10]}": "not a number in JSON",
	} {
		_, err := RunTests(p, "t.yaml", []byte(source))
		assert.ErrorContains(t, err, want)
	}
}

func TestATestsCredentialsAreHiddenAsAtTheGateway(t *testing.T) {
	p, err := Parse("p.yaml", []byte("version: 1\ntier: development\nrules:\n- {effect: allow, host: a.test}\n- {effect: deny, host: a.test, when: 'size(request.headers) > 0'}"))
	require.NoError(t, err)
	results, err := RunTests(p, "t.yaml", []byte(`tests:
- {request: GET https://a.test/, headers: {X-Api-Key: k}, expect: allow}
- {request: GET https://a.test/, headers: {X-Other: k}, expect: deny}`))
	require.NoError(t, err)
	assert.Empty(t, results[0].Failure+results[1].Failure)
}
