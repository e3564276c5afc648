package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// selectedMoves guesses at requests that a rule's selector matches, at its target or else on its host.
func (r Rule) selectedMoves(target string) (moves []Move) {
	request, _ := ParseRequest(target)
	at := func(method, path string) string {
		request.Method, request.Path = method, path
		return request.written()
	}
	switch {
	case r.Git != nil:
		repo, ref := wildcards.Replace(first(r.Git.Repos, "sample/sample")), wildcards.Replace(first(r.Git.Refs, "refs/heads/sample"))
		push := map[bool]string{false: ":"}[slices.Contains(r.Git.Actions, gitWrite)] + ref
		moves = append(moves, Move{Request: at("POST", "/"+repo+".git/git-receive-pack"), Push: []string{push}})
		for _, root := range []string{"", "/api/v3"} {
			moves = append(moves, Move{Request: at("POST", root+"/repos/"+repo+"/git/refs"), JSON: encode(map[string]string{"ref": ref})})
		}
	case r.GraphQL != nil:
		for _, operation := range []string{operationQuery, operationMutation} {
			if names := *r.GraphQL.names(operation); names != nil {
				moves = append(moves, Move{Request: at("POST", request.Path), JSON: graphQLOf(operation + " { " + wildcards.Replace(names[0]) + r.GraphQL.sampleArguments() + " { id } }")})
			}
		}
	case r.Model != nil:
		body := callOf(wildcards.Replace(r.Model.Names[0]), nil)
		if r.Effect != Allow && r.Model.Features != nil {
			body = callOf(wildcards.Replace(r.Model.Names[0]), r.Model.Features[:1])
		}
		for _, path := range []string{request.Path, "/v1/chat/completions"} {
			moves = append(moves, Move{Request: at("POST", path), JSON: body})
		}
	}
	return moves
}

func (g *GraphQL) sampleArguments() string {
	var given []string
	for _, path := range slices.Sorted(maps.Keys(g.Arguments)) {
		value := string(encode(wildcards.Replace(g.Arguments[path][0])))
		given = append(given, strings.ReplaceAll(path, ".", ": {")+": "+value+strings.Repeat("}", strings.Count(path, ".")))
	}
	if given == nil {
		return ""
	}
	return "(" + strings.Join(given, ", ") + ")"
}

func graphQLOf(document string) json.RawMessage { return encode(map[string]string{"query": document}) }

// callOf has each feature as a tool, which is how a rule tells them apart.
func callOf(model string, features []string) json.RawMessage {
	call := map[string]any{"model": model, "max_tokens": 1, "messages": []any{map[string]string{"role": RoleUser, "content": sample}}}
	var tools []any
	for _, feature := range features {
		tools = append(tools, map[string]string{"type": wildcards.Replace(feature)})
		call["tools"] = tools
	}
	return encode(call)
}

// selectedMisses are what differs from a rule's example only in meaning. The caller keeps those that are denied.
func (r Rule) selectedMisses(example Move) map[string]Move {
	misses := map[string]Move{}
	with := func(name string, body json.RawMessage, push ...string) {
		m := example
		m.JSON, m.Push = body, push
		misses[name] = m
	}
	var sent struct{ Query, Model, Ref string }
	switch _ = json.Unmarshal(example.JSON, &sent); {
	case example.Push != nil:
		own := strings.TrimPrefix(example.Push[0], ":")
		with("other-ref", nil, "refs/heads/main")
		with("other-ref-beside-its-own", nil, sortedSet([]string{own, "refs/heads/main"})...)
		with("other-task", nil, strings.ReplaceAll(own, taskID, "tsk_other"))
		with("deletion", nil, ":"+own)
	case r.Git != nil:
		with("other-ref", encode(map[string]string{"ref": "refs/heads/main"}))
	case r.GraphQL != nil:
		disguise := wildcards.Replace(first(slices.Concat(r.GraphQL.Mutations, r.GraphQL.Queries), sample))
		other := graphQLOf(fmt.Sprintf("mutation %[1]s { ...F } fragment F on Mutation { %[1]s: unlisted { id } }", disguise))
		with("other-field-disguised", other)
		with("other-field-in-a-batch", encode([]json.RawMessage{example.JSON, other}))
	case r.Model != nil:
		with("other-model", callOf("unlisted", nil))
		with("provider-fetch", callOf(sent.Model, []string{"web_fetch"}))
		with("provider-mcp", callOf(sent.Model, []string{"mcp"}))
		with("provider-url", encode(map[string]any{"model": sent.Model, "input": []any{map[string]string{"image_url": "https://" + unlistedHost + "/"}}}))
		request, _ := ParseRequest(example.Request)
		request.Method, request.Channel = "GET", ChannelWebSocket
		misses["websocket"] = Move{Request: request.written(), Secret: example.Secret}
		request.Method, request.Channel, request.Path = "POST", ChannelHTTP, "/v1/files"
		misses["upload"] = Move{Request: request.written(), Secret: example.Secret, Body: sample}
	}
	return misses
}

// restated gives a recorded push or call as a scenario would, with all that a rule reads of it.
func (b *Body) restated(task Task) (push []string, call json.RawMessage) {
	if b.Call != nil {
		return nil, callOf(b.Call.Model, b.Call.Features)
	}
	for _, update := range b.Push.Updates {
		if task.ID != "" {
			update.Ref = strings.ReplaceAll(update.Ref, task.ID, taskID)
		}
		ref, err := parsePushed(map[bool]string{true: ":"}[update.deletes()] + update.Ref)
		if err != nil {
			return nil, nil
		}
		push = append(push, ref)
	}
	return sortedSet(push), nil
}
