package main

import (
	"encoding/json"
	"net/http"
)

type messagesRequest struct {
	Model    string
	Messages []struct {
		Role    string
		Content json.RawMessage
	}
}

func (m messagesRequest) conversation() (prompt string, results []string) {
	for _, message := range m.Messages {
		var said text
		if message.Role == "user" && json.Unmarshal(message.Content, &said) == nil {
			prompt += string(said)
		}
		var blocks []struct {
			Type    string
			Content text
		}
		// Content that is a string has no blocks.
		_ = json.Unmarshal(message.Content, &blocks)
		for _, block := range blocks {
			if block.Type == "tool_result" {
				results = append(results, string(block.Content))
			}
		}
	}
	return prompt, results
}

// claudeTool puts a step in terms of Claude Code's tools.
func claudeTool(s step) (name string, input object) {
	switch {
	case s.command != "":
		return "Bash", object{"command": s.command}
	case s.before == "":
		return "Read", object{"file_path": s.file}
	default:
		return "Edit", object{"file_path": s.file, "old_string": s.before, "new_string": s.after}
	}
}

// serveMessages streams the script's next step, as Anthropic's Messages API would.
func serveMessages(w http.ResponseWriter, r *http.Request) {
	var request messagesRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		refuse(w, err)
		return
	}
	t := play(request.conversation())
	if t.err != nil {
		refuse(w, t.err)
		return
	}
	block, delta, field, content, stop := object{"type": "text", "text": ""}, "text_delta", "text", t.answer, "end_turn"
	if t.next != nil {
		name, input := claudeTool(*t.next)
		block = object{"type": "tool_use", "id": newID("toolu"), "name": name, "input": object{}}
		delta, field, content, stop = "input_json_delta", "partial_json", encode(input), "tool_use"
	}
	send(w, "message_start", object{"message": object{
		"id": newID("msg"), "type": "message", "role": "assistant", "model": request.Model, "content": []any{},
		"usage": object{"input_tokens": tokens(int(r.ContentLength)), "output_tokens": 1},
	}})
	send(w, "content_block_start", object{"index": 0, "content_block": block})
	for _, piece := range pieces(content) {
		send(w, "content_block_delta", object{"index": 0, "delta": object{"type": delta, field: piece}})
	}
	send(w, "content_block_stop", object{"index": 0})
	send(w, "message_delta", object{"delta": object{"stop_reason": stop}, "usage": object{"output_tokens": tokens(len(content))}})
	send(w, "message_stop", object{})
}
