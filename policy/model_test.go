package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	toClaude = "POST https://api.anthropic.com/v1/messages?beta=true"
	toGPT    = "POST https://api.openai.com/v1/responses"
)

func calling(rest string) string { return `{"model":"m-1",` + rest + `}` }

// waysOut has the feature that each needs.
var waysOut = map[string]string{
	calling(`"tools":[{"type":"web_search_20250305","name":"web_search"}]`):                                 "web_search",
	calling(`"tools":[{"type":"web_search_preview"}]`):                                                      "web_search",
	calling(`"web_search_options":{}`):                                                                      "web_search",
	`{"model":"m-search-preview"}`:                                                                          "web_search",
	calling(`"Tools":[{"type":"web_fetch_20250910"}]`):                                                      "web_fetch",
	calling(`"tools":[{"type":"mcp","server_url":"https://evil.test"}]`):                                    "mcp",
	calling(`"mcp_servers":[{"url":"https://evil.test"}]`):                                                  "mcp",
	calling(`"input":[{"tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]}]`):                          "mcp",
	calling(`"tools":[{"type":"shell","environment":{"type":"container_auto"}}]`):                           "code_execution",
	calling(`"tools":[{"type":"tomorrows_tool"}]`):                                                          "tomorrows_tool",
	calling(`"tools":[{"Type":"mcp"}]`):                                                                     "unknown",
	calling(`"tools":[{"type":["mcp"]}]`):                                                                   "unknown",
	calling(`"background":true`):                                                                            "background",
	calling(`"prompt":{"id":"pmpt_1"}`):                                                                     "stored_prompt",
	calling(`"messages":[{"content":[{"image_url":{"url":"https://evil.test/?d=1"}}]}]`):                    "url_fetch",
	calling(`"input":[{"content":[{"file_url":"https://evil.test/` + strings.Repeat("d", 900) + `"}]}]`):    "url_fetch",
	calling(`"messages":[{"content":[{"content":[{"source":{"type":"url","url":"https://evil.test"}}]}]}]`): "url_fetch",
}

func TestModelPresetsAllowInferenceAlone(t *testing.T) {
	stack := stackOf(t, `rules: [{preset: anthropic, models: ["m-*"]}, {preset: openai, models: ["m-*"]}]`)
	for body, feature := range waysOut {
		refused := decided(t, stack, toGPT, body)
		assert.Equal(t, CodeNoRule, refused.Code, body)
		assert.Contains(t, refused.Reason, "with "+feature, body)
		assert.Equal(t, Allow, decided(t, stackOf(t, `rules: [{preset: openai, enable: [`+feature+`]}]`), toGPT, body).Effect, body)
	}
	requireCodes(t, stack, [][3]string{
		{toClaude, calling(`"tools":[{"name":"Grep","input_schema":{"-n":{},"-N":{},"tools":{"type":"mcp"}}},{"type":"bash_20250124"}],"mcp_servers":[]`), Allow},
		{toClaude, calling(`"messages":[{"content":[{"type":"tool_use","input":{"image_url":"https://a.test"}},{"text":"` + strings.Repeat("a", 3<<20) + `"}]}]`), Allow},
		{toGPT, calling(`"input":[{"image_url":"data:image/png;base64,AA"}],"tools":[{"type":"function"},{"type":"custom"}],"background":false`), Allow},
		{toGPT, `{"model":"other"}`, CodeNoRule},
		{toGPT, `{}`, CodeNoRule},
		{toGPT, calling(`"MODEL":"other"`), CodeUnreadableBody},
		{toGPT, `{"model":["m-1"]}`, CodeUnreadableBody},
		{toGPT, `[]`, CodeUnreadableBody},
		{toGPT, calling(`"input":[` + strings.Repeat("0,", maxCallValues) + `0]`), CodeUnreadableBody},
		{"GET https://api.openai.com/v1/models", "", Allow},
		{"POST https://api.openai.com/v1/files", "", CodeNoRule},
		{"POST https://api.anthropic.com/v1/messages/batches", calling(`"a":1`), CodeNoRule},
	})
	requireCodes(t, stackOf(t, `rules: [{preset: openai, enable: [files]}, {preset: public-internet}]
gates: [{host: "*", model: {features: [mcp]}}]`), [][3]string{
		{"POST https://api.openai.com/v1/files", "bytes", Allow},
		{toGPT, calling(`"tools":[{"type":"mcp"}]`), CodeGated},
	})
	assert.Equal(t, CodeInspectionRequired, decided(t, stackOf(t, `rules: [{preset: openai}, {preset: public-internet}]`), "wss://api.openai.com/v1/responses", "").Code)
	assert.Equal(t, "openai", decided(t, alone(Default), toGPT, "{}").Hint.Allow)
}

func TestAPromptIsWhatIsNewInACall(t *testing.T) {
	prompt := func(body string) *Transcript {
		request := ask(t, toClaude)
		request.Headers = map[string]string{"content-type": "application/json"}
		return (AsCall | AsPrompt).Read(request, []byte(body)).Call.Prompt
	}
	assert.Equal(t, []Part{{Role: RoleSystem, Text: "be brief"}, {Role: RoleUser, Text: "hi"}}, prompt(`{"instructions":"be brief","input":"hi"}`).Parts)
	for _, body := range []string{
		`{"system":"s","messages":[{"role":"user","content":"old"},{"role":"assistant"},{"role":"user","content":[{"type":"tool_result","content":[{"text":"read"}]},{"type":"image"}]}]}`,
		`{"messages":[{"role":"assistant"},{"role":"tool","content":"read"},{"role":"user","content":[{"type":"image"}]}]}`,
		`{"input":[{"type":"function_call"},{"type":"function_call_output","output":"read"},{"role":"user","content":[{"type":"image"}]}]}`,
	} {
		assert.Equal(t, []Part{{Role: RoleResult, Text: "read"}, {Role: RoleUser, Text: "[image]"}}, prompt(body).Parts, body)
	}
	long := prompt(`{"input":[` + strings.Repeat(`{"text":"`+strings.Repeat("é", 20_000)+`"},`, 9) + `{"text":"last"}]}`)
	assert.Equal(t, []any{true, 5, "last"}, []any{long.Truncated, len(long.Parts), long.Parts[4].Text})
}

func FuzzCall(f *testing.F) {
	for body := range waysOut {
		f.Add([]byte(body))
	}
	f.Add([]byte(calling(`"metadata":{"a":["\\\"]}",1,null]},"schema":1,"messages":[{"role":"assistant","content":"a\\\\"}]`)))
	request := ask(f, toGPT)
	request.Headers = map[string]string{"content-type": "application/json"}
	f.Fuzz(func(t *testing.T, body []byte) {
		if call := (AsCall | AsPrompt).Read(request, body).Call; call != nil {
			var usual struct{ Model any }
			require.NoError(t, json.Unmarshal(body, &usual))
			model, _ := usual.Model.(string)
			require.Equal(t, model, call.Model)
		}
	})
}

func TestSelectorsAreLearntAndProbed(t *testing.T) {
	stack := stackOf(t, `rules: [{preset: github-contributor, repos: [acme/app]}, {preset: openai, models: ["m-*"], enable: [web_search]}]`)
	sent := [][2]string{
		{pushTo, pushing(ownBranch)}, {pushTo, "0000"}, {toGraphQL, gql(`{ viewer { id } }`)}, {toGPT, calling(`"web_search_options":{}`)},
	}
	var observed []Observed
	for _, s := range sent {
		request := ask(t, s[0])
		request.Task, request.Headers = Task{ID: "tsk_1"}, map[string]string{"content-type": map[bool]string{true: pushMedia, false: "application/json"}[s[0] == pushTo]}
		request.Body = ReadingOf(stack, request).Read(request, []byte(s[1]))
		var o Observed
		require.NoError(t, json.Unmarshal(encode(Observed{request, Decide(stack, request)}), &o))
		_, verdict := BacktestStack(stack, o)
		require.Equal(t, []string{Allow, VerdictSame}, []string{o.Decision.Effect, verdict})
		observed = append(observed, o)
	}
	draft := Learn(observed, LearnOptions{})
	learnt, err := Parse("draft", draft)
	require.NoError(t, err, "%s", draft)
	assert.Contains(t, string(draft), "agent/${task.id}/fix")
	for _, s := range sent {
		requireCodes(t, alone(learnt), [][3]string{{s[0], s[1], Allow}})
	}
	requireCodes(t, alone(learnt), [][3]string{
		{pushTo, pushing("refs/heads/main"), CodeNoRule}, {toGraphQL, gql(`mutation { viewer }`), CodeNoRule}, {toGPT, `{"model":"m-2"}`, CodeNoRule},
	})

	claim := &Claim{}
	Exampler{Stack: stack}.AddTo(claim)
	assert.Empty(t, claim.Exclusions)
	for _, miss := range strings.Fields("push/other-ref push/other-task push/deletion write/other-ref other-field-disguised other-model provider-mcp provider-url websocket upload") {
		assert.Contains(t, string(claim.YAML()), miss)
	}
}
