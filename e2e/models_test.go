package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestModelCallsAreBudgetedBilledAndShownAsAConversation(t *testing.T) {
	o, ctx := newOffice(t, ""), t.Context()
	internet.serve().HandleFunc("/v1/chat/completions", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"model":"gpt-x","usage":{"prompt_tokens":90,"completion_tokens":20},"choices":[{"finish_reason":"tool_calls",
			"message":{"content":"<b>Looking</b>","tool_calls":[{"function":{"name":"list_files","arguments":"{}"}}]}}]}`)
	})
	o.policy("p", development("rules: [{preset: openai, models: [gpt-x], record_text: true}]\nbudgets: {tokens: 100}"))
	task, _ := job(t, o.backend, sdk.TaskRequest{Policy: "p"})
	call := func(b box, rest string) string {
		return b.curl(`--json '{"messages":[{"role":"user","content":"What is here?"}],` + rest + `}' https://api.openai.com/v1/chat/completions`)
	}
	b := newBoxOn(t, o.backend, sdk.SessionRequest{TaskID: task.ID})
	assert.Equal(t, "no_rule", call(b, `"model":"gpt-y"`))
	assert.Equal(t, "no_rule", call(b, `"model":"gpt-x","tools":[{"type":"mcp"}]`))
	assert.Contains(t, call(b, `"model":"gpt-x"`), "list_files")

	owner := o.desk(sdk.RoleOwner)
	owner.open("/sessions/" + b.ID + "?show=agent")
	owner.see("<b>Looking</b>")
	assert.Regexp(t, `(?s)gpt-x, 90 tokens in and 20 out.*assistant.*tool call list_files.*user\s+What is here\?`, owner.text("#timeline"))
	assert.Contains(t, cli{env: []string{sdk.EnvURL + "=" + o.d.URL, sdk.EnvAPIKey + "=" + o.ownerToken}}.ok(t, "replay", b.ID), "| user: What is here?")

	assert.NoError(t, o.backend.DeleteSession(ctx, b.ID))
	eventually(t, "the tokens are in the usage", func() bool {
		totals := must(sdk.Collect(o.owner.GetUsage(ctx, sdk.UsageQuery{By: sdk.ByTask})))(t)
		return len(totals) == 1 && totals[0].TokensIn == 90 && totals[0].TokensOut == 20
	})
	assert.Equal(t, "budget_exhausted", call(newBoxOn(t, o.backend, sdk.SessionRequest{TaskID: task.ID}), `"model":"gpt-x"`))
	assert.Len(t, internet.saw(), 1)
}
