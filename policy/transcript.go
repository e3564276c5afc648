package policy

import (
	"cmp"
	"slices"
	"strings"
)

// Who says a part of a conversation.
const (
	RoleSystem    = "system"
	RoleUser      = "user"
	RoleResult    = "tool_result"
	RoleAssistant = "assistant"
	RoleReasoning = "reasoning"
	RoleToolCall  = "tool_call"
	RoleRefusal   = "refusal"
)

// What is kept of a prompt, and of a reply.
const (
	MaxPartText   = 16 << 10
	MaxTranscript = 64 << 10
	MaxParts      = 256
)

// Transcript is one side of a call to a model.
type Transcript struct {
	Parts     []Part `json:"parts,omitempty"`
	Truncated bool   `json:"truncated,omitempty"`
}

// Part is one thing said. A tool call's Text is its arguments.
type Part struct {
	Role string `json:"role"`
	Tool string `json:"tool,omitempty"`
	Text string `json:"text,omitempty"`
}

// promptOf returns what follows the model's last turn, since each call repeats all that came before.
func promptOf(call object) *Transcript {
	input := call.fields["messages"]
	if input == nil {
		input = call.fields["input"]
	}
	messages, isList := input.([]any)
	if !isList {
		messages = []any{input}
	}
	p := &prompter{room: MaxTranscript}
	// From the end, so that the newest is what fits.
	for _, message := range slices.Backward(messages) {
		role, kind := textOf(valueAt(message, "role")), textOf(valueAt(message, "type"))
		if role == RoleAssistant || kind == RoleReasoning || strings.HasSuffix(kind, "_call") {
			if len(p.Parts) > 0 {
				return p.done()
			}
			p.add(RoleAssistant, message) // which the caller wrote, for the model to go on from
		} else {
			p.add(cmp.Or(map[string]string{"system": RoleSystem, "developer": RoleSystem, "tool": RoleResult, "function": RoleResult}[role], RoleUser), message)
		}
	}
	p.add(RoleSystem, call.fields["system"])
	p.add(RoleSystem, call.fields["instructions"])
	return p.done()
}

type prompter struct {
	Transcript
	room int
}

func (p *prompter) done() *Transcript {
	slices.Reverse(p.Parts)
	return &p.Transcript
}

func (p *prompter) add(role string, content any) {
	switch content := content.(type) {
	case []any:
		for _, item := range slices.Backward(content) {
			p.add(role, item)
		}
	case object:
		kind := textOf(content.fields["type"])
		if kind == RoleResult || strings.HasSuffix(kind, "_call_output") {
			role = RoleResult
		}
		for _, key := range []string{"text", "content", "output"} {
			if content.fields[key] != nil {
				p.add(role, content.fields[key])
				return
			}
		}
		p.add(role, "["+cmp.Or(kind, "no text")+"]")
	case string, longText:
		if p.room == 0 || len(p.Parts) == MaxParts {
			p.Truncated = true
			return
		}
		text := textOf(content)
		if most := min(p.room, MaxPartText); len(text) > most {
			p.Truncated, text = true, strings.ToValidUTF8(strings.Clone(text[:most]), "")
			p.room -= most - len(text)
		}
		p.Parts, p.room = append(p.Parts, Part{Role: role, Text: text}), p.room-len(text)
	}
}
