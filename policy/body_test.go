package policy

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var unreadableBodies = []string{
	`{"a":1,"a":2}`, `{"a":1,"A":2}`, `{"a":1,"\u0061":2}`, `[{"x":{"task":1,"taſK":2}}]`, `{"k":1,"\u212a":2}`, `{"id":1,"ıd":2}`,
	`{"a\u0000":1}`, `{"a\ud800":1}`, "{\"a\":\"\xff\"}", `{} {}`, `{}x`, `{"a":1,}`, `[1,]`, `[1}`, `{"a"}`, `{`, `]`, ` `, `NaN`, `1e999`, "\ufeff{}",
	strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1),
}

func TestReadBody(t *testing.T) {
	for _, body := range append(unreadableBodies, `"`+strings.Repeat("a", MaxBody)+`"`) {
		read := ReadBody("application/json", []byte(body))
		assert.NotEmpty(t, read.Error, "%.60q", body)
		assert.Empty(t, read.JSON)
	}
	for contentType, readable := range map[string]bool{
		"application/json": true, "Application/JSON; charset=UTF-8": true, "application/vnd.api+json": true,
		"": false, "text/plain": false, "application/x-www-form-urlencoded": false, "application/json; charset=utf-7": false,
		"application/json, text/plain": false, "application/json; charset=utf-8; charset=utf-16": false,
	} {
		assert.Equal(t, readable, ReadBody(contentType, []byte(`{"a":[1.5,null]}`)).Error == "", contentType)
	}
	assert.Equal(t, &Body{}, ReadBody("text/plain", nil))
}

// plain gives a parsed body the types that json.Unmarshal would.
func plain(value any) any {
	switch value := value.(type) {
	case int64:
		return float64(value)
	case []any:
		items := []any{}
		for _, item := range value {
			items = append(items, plain(item))
		}
		return items
	case object:
		fields := map[string]any{}
		for key, field := range value.fields {
			fields[key] = plain(field)
		}
		return fields
	default:
		return value
	}
}

func FuzzReadBody(f *testing.F) {
	for _, body := range append(unreadableBodies, ` { "a" : [1, -2.5e1 ,null,true,{},[],",\\\"]\u00e9"] } `, `7`, call("rm", `{"a":1}`), "["+call("ls", "null")+"]") {
		f.Add([]byte(body))
	}
	stack := stackOf(f, `rules: [{effect: allow, host: a.test}, {effect: deny, host: a.test, mcp: {tools: [rm]}}]`)
	f.Fuzz(func(t *testing.T, data []byte) {
		request := send(t, "POST https://a.test/", string(data))
		if request.Body.value != nil {
			var standard any
			require.NoError(t, json.Unmarshal(data, &standard))
			require.Equal(t, standard, plain(*request.Body.value))
		}
		// What a server in Go would take for a call of rm is never allowed.
		var seen struct {
			Method string
			Params struct{ Name string }
		}
		if json.Unmarshal(data, &seen) == nil && seen.Method == toolCall && seen.Params.Name == "rm" {
			require.Equal(t, Deny, Decide(stack, request).Effect)
		}
	})
}

func TestBodyConditions(t *testing.T) {
	stack := stackOf(t, `rules:
- {effect: allow, host: a.test}
- {effect: deny, host: a.test, paths: [/pay], when: "has(request.json.force) || request.json.items.exists(i, 'gift' in i)"}
gates: [{host: a.test, paths: [/pay], when: request.json.amount > 100}]`)
	requireBodies(t, stack, "POST https://a.test/pay", map[string]string{
		`{"items":[],"amount":100}`: Allow, `{"items":[],"amount":1.001e2}`: CodeGated, `{"items":[],"amount":99999999999999999999}`: CodeGated,
		`{"force":null}`: CodeConditionError, `{"force":null,"amount":1}`: CodeDeniedByRule, `{"items":[{"gift":1}],"amount":1}`: CodeDeniedByRule,
		`{"items":[],"amount":"500"}`: CodeConditionError, `{"amount":1}`: CodeConditionError, `[]`: CodeConditionError,
		`{"items":[],"amount":1,"Force":1}`: CodeUnreadableBody, `{"items":[{"GIFT":1}],"amount":1}`: CodeUnreadableBody,
		`amount=1`: CodeUnreadableBody, ``: CodeUnreadableBody,
	})
	request := ask(t, "POST https://a.test/pay")
	assert.NotZero(t, ReadingOf(stack, request))
	assert.NotZero(t, ReadingOf(stack, ask(t, "POST https://a.test/PAY/")))
	assert.Zero(t, ReadingOf(stack, ask(t, "POST https://a.test/upload")))
	for _, request.Body = range []*Body{nil, {Omitted: true}, {JSON: []byte(`{"a":1,"a":2}`)}} {
		assert.Equal(t, CodeUnreadableBody, outcome(stack, request))
	}
	assert.Equal(t, CodeConditionError, outcome(stackOf(t, "rules: [{effect: allow, host: a.test, when: request.json.a}]"), send(t, "POST https://a.test/", `{"a":1}`)))
}

func TestConditionsHaveBoundedCost(t *testing.T) {
	body := fmt.Sprintf(`{"text":"%s","list":[%s0]}`, strings.Repeat("a", 900_000), strings.Repeat("0,", 2000))
	for when, want := range map[string]string{
		"!request.json.text.contains('password')":                     Allow,
		"request.json.list.all(a, a == 0)":                            Allow,
		"request.json.list.all(a, request.json.list.all(b, a == b))":  CodeConditionError,
		"request.json.list.all(a, request.json == request.json)":      CodeConditionError,
		"[request.json.text].all(a, size(a+a+a+a+a+a+a+a+a+a+a) > 0)": CodeConditionError,
	} {
		stack := stackOf(t, `rules: [{effect: allow, host: a.test, when: "`+when+`"}]`)
		assert.Equal(t, want, outcome(stack, send(t, "POST https://a.test/", body)), when)
	}
	// CEL counts a comparison of nested values as one step.
	c, err := compileCondition("request.json.list.all(a, request.json == request.json)")
	require.NoError(t, err)
	s, _ := examine(send(t, "POST https://a.test/", body))
	_, refused := s.evaluate(c, nil)
	assert.NotNil(t, refused)
	assert.Less(t, s.cost, uint64(2*maxLayerCost), "it stops at the limit")

	many := stackOf(t, thousandRules(`host: a.test, when: "request.json.list.all(a, a <= #)"`))
	assert.Equal(t, CodeConditionError, outcome(many, send(t, "POST https://a.test/", body)))
}

func TestMCP(t *testing.T) {
	stack := alone(examplePolicy(t, "mcp.yaml"))
	const line = "POST https://mcp.tracker.test/mcp"
	message := func(method string) string { return `{"jsonrpc":"2.0","id":1,"method":"` + method + `"}` }
	get, closing := call("get_issue", "{}"), call("close_issue", `{"project":""}`)
	requireBodies(t, stack, line, map[string]string{
		message("initialize"): Allow, message("notifications/initialized"): Allow, message("ping"): Allow, message("tools/list"): Allow,
		`{"jsonrpc":"2.0","id":1,"result":{}}`: Allow, message("resources/read"): CodeNoRule,
		get: Allow, call("GET_ISSUE", "{}"): CodeNoRule, call("delete_issue", "{}"): CodeNoRule,
		closing: CodeGated, call("close_issue", `{"project":"b"}`): CodeNoRule, call("close_issue", "null"): CodeConditionError,
		"[" + get + "," + call("search_issues", "{}") + "]": Allow, "[" + get + "," + closing + "]": CodeGated,
		"[" + get + "," + call("delete_issue", "{}") + "]": CodeNoRule, ``: CodeUnreadableBody,
	})
	for _, method := range []string{"GET", "DELETE"} {
		assert.Equal(t, Allow, outcome(stack, send(t, method+" https://mcp.tracker.test/mcp", "")))
		assert.Equal(t, CodeNoRule, outcome(stack, send(t, method+" https://mcp.tracker.test/mcp", call("delete_issue", "{}"))))
	}
	d := Decide(stack, send(t, line, call("delete_issue", "{}")))
	assert.Contains(t, d.Reason, `the MCP tool "delete_issue"`)
	assert.Contains(t, d.Hint.Rule, "mcp: {tools: [delete_issue]}")
}

func TestADeniedToolCannotBeDodged(t *testing.T) {
	stack := stackOf(t, "rules: [{effect: allow, host: a.test}, {effect: deny, host: a.test, mcp: {tools: [rm]}}]")
	ls, rm := call("ls", "{}"), call("rm", "{}")
	wanted := map[string]string{
		ls: Allow, rm: CodeDeniedByRule, call("RM", "{}"): CodeDeniedByRule, call(`\u0072m`, "{}"): CodeDeniedByRule,
		"[" + ls + "," + rm + "]": CodeDeniedByRule, strings.Replace(rm, `"id":1,`, "", 1): CodeDeniedByRule,
	}
	for _, body := range []string{
		"[[" + rm + "]]", "[]", "[" + strings.Repeat(ls+",", maxBatch) + ls + "]", ls + rm, call("rm ", "{}"), call(`rm\u0000`, "{}"), call("ls", `"a"`),
		`{"jsonrpc":"2.0","result":1,"method":"tools/call","params":{"name":"rm"}}`,
		`{"jsonrpc":"2.0","method":"tools/call","params":["rm"]}`, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":["rm"]}}`,
		strings.Replace(ls, `"name":"ls"`, `"name":"ls","Name":"rm"`, 1), strings.Replace(ls, "arguments", "Arguments", 1),
	} {
		wanted[body] = CodeUnreadableBody
	}
	for _, word := range []string{"jsonrpc", "method", "params", "name", toolCall} {
		wanted[strings.Replace(rm, word, strings.ToUpper(word), 1)] = CodeUnreadableBody
	}
	requireBodies(t, stack, "POST https://a.test/mcp", wanted)
	request := send(t, "POST https://a.test/mcp", ls)
	request.Headers = map[string]string{"mcp-name": "rm"}
	assert.Equal(t, CodeUnreadableBody, outcome(stack, request))
}
