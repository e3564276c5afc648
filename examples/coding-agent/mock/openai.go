package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

type responsesRequest struct {
	Model string
	Input []struct {
		Type, Role      string
		Content, Output text
	}
}

func (r responsesRequest) conversation() (prompt string, results []string) {
	for _, item := range r.Input {
		switch {
		case item.Role == "user":
			prompt += string(item.Content)
		case item.Type == "custom_tool_call_output":
			// A few lines about the call come first.
			_, output, _ := strings.Cut(string(item.Output), "Output:\n")
			results = append(results, output)
		}
	}
	return prompt, results
}

// codexProgram puts a step in terms of Codex's tool exec, which takes JavaScript that calls the others.
func codexProgram(s step) string {
	if s.before != "" {
		patch := fmt.Sprintf("*** Begin Patch\n*** Update File: %s\n@@\n-%s\n+%s\n*** End Patch\n", s.file, s.before, s.after)
		return fmt.Sprintf("text(await tools.apply_patch(%s))", encode(patch))
	}
	if s.command == "" {
		s.command = "cat " + s.file
	}
	return fmt.Sprintf("text((await tools.exec_command(%s)).output)", encode(object{"cmd": s.command, "yield_time_ms": 30000}))
}

// serveResponses streams the script's next step, as OpenAI's Responses API would.
func serveResponses(w http.ResponseWriter, r *http.Request) {
	var request responsesRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		refuse(w, err)
		return
	}
	t := play(request.conversation())
	if t.err != nil {
		refuse(w, t.err)
		return
	}
	item := object{"type": "message", "id": newID("msg"), "role": "assistant", "content": []any{}}
	delta, content := "response.output_text.delta", t.answer
	field, whole := "content", any([]object{{"type": "output_text", "text": content}})
	if t.next != nil {
		item = object{"type": "custom_tool_call", "id": newID("ctc"), "call_id": newID("call"), "name": "exec", "input": ""}
		delta, content = "response.custom_tool_call_input.delta", codexProgram(*t.next)
		field, whole = "input", content
	}
	response := object{"id": newID("resp"), "object": "response", "model": request.Model, "status": "in_progress"}
	send(w, "response.created", object{"response": response})
	send(w, "response.output_item.added", object{"output_index": 0, "item": item})
	for _, piece := range pieces(content) {
		send(w, delta, object{"output_index": 0, "item_id": item["id"], "delta": piece})
	}
	item[field] = whole
	send(w, "response.output_item.done", object{"output_index": 0, "item": item})
	in, out := tokens(int(r.ContentLength)), tokens(len(content))
	response["status"], response["output"] = "completed", []object{item}
	response["usage"] = object{"input_tokens": in, "output_tokens": out, "total_tokens": in + out}
	send(w, "response.completed", object{"response": response})
}
