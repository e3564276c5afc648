package inference

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// event has the fields of all three formats, for an event of a stream and for a whole reply.
type event struct {
	Type, Model, Status string
	Usage               *usage
	Error               *struct{ Message string }

	Choices []struct {
		Index          int
		Delta, Message chatMessage
		FinishReason   string `json:"finish_reason"`
	}

	Response    *event
	Output      []block
	Item        *block
	OutputIndex int                     `json:"output_index"`
	Incomplete  struct{ Reason string } `json:"incomplete_details"`

	Content    []block
	Index      int
	Block      *block `json:"content_block"`
	StopReason string `json:"stop_reason"`

	// Each is text in OpenAI's events, and an object in Anthropic's.
	Delta, Message json.RawMessage
}

type usage struct {
	Prompt       *int64 `json:"prompt_tokens"`
	Completion   *int64 `json:"completion_tokens"`
	Input        *int64 `json:"input_tokens"`
	Output       *int64 `json:"output_tokens"`
	CacheRead    int64  `json:"cache_read_input_tokens"`
	CacheWritten int64  `json:"cache_creation_input_tokens"`
	PromptParts  cached `json:"prompt_tokens_details"`
	InputParts   cached `json:"input_tokens_details"`
}

type cached struct {
	Tokens int64 `json:"cached_tokens"`
}

type function struct{ Name, Arguments string }

type chatMessage struct {
	Content, Refusal string
	Reasoning        string   `json:"reasoning_content"`
	FunctionCall     function `json:"function_call"`
	ToolCalls        []struct {
		Index    *int
		Function function
		Custom   struct{ Name, Input string }
	} `json:"tool_calls"`
}

// block is a piece of Anthropic's content, or of OpenAI's output.
type block struct {
	Type, Name, Text, Thinking, Refusal string
	Arguments, Input, Action, Operation json.RawMessage
	Content, Summary                    []block
}

func (g *gathered) see(e event) {
	if g.name(&g.model, e.Model); e.Error != nil {
		g.name(&g.failure, cmp.Or(e.Error.Message, "the provider sent an error"))
	}
	switch g.format {
	case policy.FormatChat:
		g.seeChat(e)
	case policy.FormatResponses:
		g.seeResponse(e)
	default:
		g.seeMessage(e)
	}
}

func (g *gathered) seeChat(e event) {
	// Some servers count in every chunk, so only the count at the end is final.
	defer func() { g.count(e.Usage, g.stop != "" || len(e.Choices) == 0) }()
	for _, choice := range e.Choices {
		for _, m := range []chatMessage{choice.Delta, choice.Message} {
			g.say(place{choice.Index, -4}, policy.RoleReasoning, "", m.Reasoning)
			g.say(place{choice.Index, -3}, policy.RoleAssistant, "", m.Content)
			g.say(place{choice.Index, -2}, policy.RoleRefusal, "", m.Refusal)
			g.say(place{choice.Index, -1}, policy.RoleToolCall, m.FunctionCall.Name, m.FunctionCall.Arguments)
			for i, call := range m.ToolCalls {
				g.say(place{choice.Index, *cmp.Or(call.Index, &i)}, policy.RoleToolCall, call.Function.Name+call.Custom.Name, call.Function.Arguments+call.Custom.Input)
			}
		}
		g.end(choice.FinishReason)
	}
}

var deltaRoles = map[string]string{
	"response.output_text.delta": policy.RoleAssistant, "response.refusal.delta": policy.RoleRefusal,
	"response.reasoning_summary_text.delta": policy.RoleReasoning, "response.reasoning_text.delta": policy.RoleReasoning,
	"response.function_call_arguments.delta": policy.RoleToolCall, "response.custom_tool_call_input.delta": policy.RoleToolCall,
}

func (g *gathered) seeResponse(e event) {
	switch at := (place{0, e.OutputIndex}); {
	case e.Response != nil:
		e.Response.Response = nil
		g.see(*e.Response)
	case deltaRoles[e.Type] != "":
		g.say(at, deltaRoles[e.Type], "", plain(e.Delta))
	case e.Item != nil:
		g.restate(at, *e.Item)
	case e.Type == "error":
		g.name(&g.failure, plain(e.Message))
	default:
		for i, item := range e.Output {
			g.restate(place{0, i}, item)
		}
		if e.Status != "in_progress" && e.Status != "queued" {
			g.end(cmp.Or(e.Incomplete.Reason, e.Status))
			g.count(e.Usage, true)
		}
	}
}

func (g *gathered) seeMessage(e event) {
	var inner struct {
		event
		Text, Thinking string
		PartialJSON    string `json:"partial_json"`
	}
	switch at := (place{0, e.Index}); e.Type {
	case "message_start":
		_ = json.Unmarshal(e.Message, &inner)
		g.name(&g.model, inner.Model)
		g.count(inner.Usage, false)
	case "content_block_start":
		if e.Block != nil && string(e.Block.Input) == "{}" {
			e.Block.Input = nil // the deltas bring all of it
		}
		g.restate(at, *cmp.Or(e.Block, &block{}))
	case "content_block_delta":
		_ = json.Unmarshal(e.Delta, &inner)
		g.say(at, policy.RoleAssistant, "", inner.Text)
		g.say(at, policy.RoleReasoning, "", inner.Thinking)
		g.say(at, policy.RoleToolCall, "", inner.PartialJSON)
	case "message_delta":
		_ = json.Unmarshal(e.Delta, &inner)
		g.end(inner.StopReason)
		g.count(e.Usage, true)
	default:
		for i, piece := range e.Content {
			g.restate(place{0, i}, piece)
		}
		g.end(e.StopReason)
		g.count(e.Usage, true)
	}
}

// restate replaces what has been gathered of a block.
func (g *gathered) restate(at place, b block) {
	role, tool, pieces := policy.RoleAssistant, "", []string{b.Text, b.Thinking}
	for _, piece := range append(b.Summary, b.Content...) {
		if pieces = append(pieces, piece.Text, piece.Refusal); piece.Refusal != "" {
			role = policy.RoleRefusal
		}
	}
	text := strings.Join(pieces, "")
	if b.Type == "thinking" || b.Type == "reasoning" {
		role = policy.RoleReasoning
	} else if strings.HasSuffix(b.Type, "tool_use") || strings.HasSuffix(b.Type, "_call") {
		role, tool, text = policy.RoleToolCall, cmp.Or(b.Name, b.Type), plain(b.Arguments)+plain(b.Input)+plain(b.Action)+plain(b.Operation)
	} else if strings.HasSuffix(b.Type, "_result") {
		role = policy.RoleResult
	}
	if tool != "" || text != "" {
		g.forget(at)
		g.say(at, role, tool, text)
	}
}

// plain is a string's text, or any other value's JSON.
func plain(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
