package inference

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func events(lines string) string {
	return "data: " + strings.ReplaceAll(strings.TrimSpace(lines), "\n", "\r\n\r\n: alive\nevent: x\ndata:") + "\n\n"
}

const (
	chatUsage      = `"usage":{"prompt_tokens":30,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":20}}`
	responsesUsage = `"usage":{"input_tokens":30,"output_tokens":7,"input_tokens_details":{"cached_tokens":20}}`
	functionCall   = `{"type":"function_call","name":"ls","arguments":"{\"a\":1}"}`
	wholeResponse  = `{"model":"m","status":"completed","output":[{"type":"message","content":[{"text":"héllo"}]},` + functionCall + `],` + responsesUsage + `}`
)

// replies all say the same.
var replies = [][2]string{
	{policy.FormatChat, `{"model":"m","choices":[{"message":{"content":"héllo","tool_calls":[{"function":{"name":"ls","arguments":"{\"a\":1}"}}]},"finish_reason":"tool_calls"}],` + chatUsage + `}`},
	{policy.FormatChat, events(`
{"model":"m","choices":[{"delta":{"content":"hé"}}],"usage":null}
{"choices":[{"delta":{"content":"llo","tool_calls":[{"index":0,"function":{"name":"ls","arguments":"{\"a"}}]}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\":1}"}}]},"finish_reason":"tool_calls"}]}
{"choices":[],` + chatUsage + `}
[DONE]`)},
	{policy.FormatResponses, wholeResponse},
	{policy.FormatResponses, events(`
{"type":"response.created","response":{"model":"m","status":"in_progress"}}
{"type":"response.output_text.delta","output_index":0,"delta":"hé"}
{"type":"response.output_text.delta","output_index":0,"delta":"llo"}
{"type":"response.output_item.added","output_index":1,"item":{"type":"function_call","name":"ls","arguments":""}}
{"type":"response.function_call_arguments.delta","output_index":1,"delta":"{"}
{"type":"response.output_item.done","output_index":1,"item":` + functionCall + `}
{"type":"response.completed","response":{` + responsesUsage + `}}`)},
	{policy.FormatResponses, events(`{"type":"response.completed","response":` + wholeResponse + `}`)},
	{policy.FormatMessages, `{"type":"message","model":"m","content":[{"type":"text","text":"héllo"},{"type":"tool_use","name":"ls","input":{"a":1}}],
"usage":{"input_tokens":6,"cache_creation_input_tokens":4,"cache_read_input_tokens":20,"output_tokens":7}}`},
	{policy.FormatMessages, events(`
{"type":"message_start","message":{"model":"m","usage":{"input_tokens":10,"cache_read_input_tokens":20,"output_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":0,"delta":{"text":"héllo"}}
{"type":"ping","index":"of another type"}
{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"ls","input":{}}}
{"type":"content_block_delta","index":1,"delta":{"partial_json":"{\"a\":1}"}}
{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":7}}`)},
}

func follow(format, reply string, piece int, withText bool) (*Reader, error) {
	r := NewReader(format, !strings.HasPrefix(reply, "{"), withText, func(int64) bool { return true })
	for chunk := range slices.Chunk([]byte(reply), piece) {
		if err := r.Feed(chunk); err != nil {
			return r, err
		}
	}
	return r, r.End()
}

func TestEachFormatGivesTheSameAccount(t *testing.T) {
	for _, reply := range replies {
		r, err := follow(reply[0], reply[1], 1, true)
		require.NoError(t, err)
		tokens, final := r.Tokens()
		assert.Equal(t, []any{"m", wire.Tokens{In: 30, Out: 7, Cached: 20}, true, int64(13)}, []any{r.Reply().Model, tokens, final, r.Produced()}, reply)
		assert.Equal(t, []policy.Part{{Role: policy.RoleAssistant, Text: "héllo"}, {Role: policy.RoleToolCall, Tool: "ls", Text: `{"a":1}`}}, r.Reply().Parts, reply)
		r, _ = follow(reply[0], reply[1], 1000, false)
		assert.Equal(t, []policy.Part{{Role: policy.RoleToolCall, Tool: "ls"}}, r.Reply().Parts, reply)
	}
}

func TestRefusalsErrorsAndBounds(t *testing.T) {
	for _, reply := range [][2]string{
		{policy.FormatChat, `{"choices":[{"message":{"refusal":"no"}}]}`},
		{policy.FormatResponses, events(`{"type":"response.refusal.delta","delta":"no"}`)},
		{policy.FormatResponses, `{"status":"incomplete","incomplete_details":{"reason":"content_filter"}}`},
		{policy.FormatMessages, events(`{"type":"message_delta","delta":{"stop_reason":"refusal"}}`)},
	} {
		r, _ := follow(reply[0], reply[1], 1, false)
		assert.True(t, r.Reply().Refused, reply)
	}
	r, _ := follow(policy.FormatMessages, events(`{"type":"error","error":{"message":"overloaded"}}`), 1, false)
	assert.Equal(t, "overloaded", r.Reply().Error)
	_, err := follow(policy.FormatChat, events(`{"choices":`), 1, false)
	require.ErrorContains(t, err, "is not JSON")
	_, err = follow(policy.FormatChat, "data: "+strings.Repeat("a", MaxEvent), 1<<20, false)
	require.ErrorContains(t, err, "over 16 MiB")
	require.ErrorContains(t, NewReader("", true, true, func(int64) bool { return false }).Feed(make([]byte, 2*memoryStep)), "too many")
	crowded := events(`{"output":[` + strings.Repeat("{},", 10_000) + "{}]}")
	require.ErrorContains(t, NewReader("", true, true, func(int64) bool { return false }).Feed([]byte(crowded)), "too many")
}

func FuzzReader(f *testing.F) {
	for _, reply := range replies {
		f.Add(reply[0], reply[1], uint8(3))
	}
	f.Fuzz(func(t *testing.T, format, reply string, piece uint8) {
		whole, errWhole := follow(format, reply, 1<<20, true)
		split, errSplit := follow(format, reply, int(piece)+1, true)
		require.Equal(t, []any{errWhole, whole.Reply()}, []any{errSplit, split.Reply()})
		require.GreaterOrEqual(t, min(whole.tokens.In, whole.tokens.Out, whole.produced, int64(whole.kept)), int64(0))
	})
}
