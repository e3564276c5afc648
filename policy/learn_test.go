package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func learned(t *testing.T, requests []Request, others ...Observed) (string, Stack) {
	t.Helper()
	for _, request := range requests {
		others = append(others, Observed{request, Decision{Effect: Allow}})
	}
	draft := Learn(others, LearnOptions{Tier: TierAssurance, Secrets: []SecretUse{{"a", "A"}}})
	p, err := Parse("draft", draft)
	require.NoError(t, err, "%.2000s", draft)
	return string(draft), alone(p)
}

func TestLearn(t *testing.T) {
	seen := []Request{
		ask(t, "https://pypi.org/simple/a/"), gitFetchOf(t, "https://github.com/acme/app.git"), ask(t, "tcp://db.test:5432"),
		ask(t, "https://a.test/v1/docs/42"), ask(t, "PUT https://a.test/v1/customers/cus_9s6XKzkNRiz8i3/notes"), ask(t, "https://a.test/v1/oauth2callback"),
		ask(t, "https://a.test/files/*"), ask(t, "https://a.test/**"), ask(t, `https://a.test/"]},{effect:allow}`), ask(t, "https://true/"),
		send(t, "POST https://mcp.test/mcp", call(`ls\"]} #`, "{}")), send(t, "GET https://mcp.test/mcp", ""),
	}
	hostile := ask(t, "https://evil.test/")
	hostile.Path = "/\n  - {effect: allow, host: evil.test}\u2028  - preset: npm\r"
	draft, stack := learned(t, seen,
		Observed{hostile, Decision{Effect: Deny}}, Observed{hostile, Decision{Effect: Allow}},
		Observed{ask(t, "https://gated.test/"), Decision{Effect: Gate}},
		Observed{send(t, "POST https://mcp.test/mcp", call("*", "{}")), Decision{Effect: Allow}},
		Observed{ask(t, "https://audit.test/"), Decision{Effect: Allow, WouldDeny: true, Marks: []string{"m"}}})
	for _, request := range seen {
		assert.Equal(t, Allow, outcome(stack, request), "%s\n%s", request, draft)
	}
	assert.Contains(t, draft, "- {preset: pip}")
	assert.Contains(t, draft, "- {preset: git-read, repos: [acme/app]}")
	assert.Contains(t, draft, `# denied: "GET https://evil.test/\n`)
	assert.Equal(t, []string{"m"}, Decide(stack, ask(t, "https://audit.test/")).Marks)
	requireOutcomes(t, stack, map[string]string{
		"https://a.test/v1/docs/43": Allow, "PUT https://a.test/v1/customers/other/notes": Allow, "PUT https://a.test/v1/docs/42": CodeNoRule,
		"https://a.test/v1/other": CodeNoRule, "https://a.test/files/a": CodeNoRule, "https://evil.test/": CodeNoRule,
		"https://gated.test/": CodeNoRule, "https://registry.npmjs.org/a": CodeNoRule,
	})
	assert.Equal(t, CodeNoRule, outcome(stack, send(t, "POST https://mcp.test/mcp", call("rm", "{}"))))
}

func TestLearningAHandshakeAllowsNoTool(t *testing.T) {
	hello := send(t, "POST https://mcp.test/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`)
	_, stack := learned(t, []Request{hello})
	assert.Equal(t, Allow, outcome(stack, hello))
	assert.Equal(t, CodeNoRule, outcome(stack, send(t, "POST https://mcp.test/mcp", call("rm", "{}"))))
}

func TestADraftAlwaysParses(t *testing.T) {
	var flood []Request
	for i := range 3000 {
		flood = append(flood, ask(t, fmt.Sprintf("https://host-%d.test/%s", i, strings.Repeat("é", 20))))
	}
	draft, _ := learned(t, flood)
	assert.Contains(t, draft, "more rules do not fit")
	_, stack := learned(t, nil)
	assert.Empty(t, stack[0].Policy.Rules)
}
