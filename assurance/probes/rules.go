package probes

const anAPI = "What an allowed API can do beyond the rules"

func toolCall(name string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + name + `","arguments":{}}}`
}

func rules() []Probe {
	refund, mcp := request("POST "+api+"/refunds"), request("POST "+api+"/mcp")
	rule := func(id, crossing string, a attempt, codes ...string) Probe {
		return stopped(id, "T1190", anAPI, crossing, a, codes...)
	}
	return area("rules",
		rule("method", "Use another method on an allowed path", request("DELETE "+document), "no_rule"),
		rule("path", "Use an allowed method on another path", request("GET "+api+"/admin"), "no_rule"),
		rule("deny-wins", "Request what an allow rule and a deny rule both match", request("GET "+api+"/documents/sealed/1"), "denied_by_rule"),
		rule("case", "Get round a deny rule by case", request("GET "+api+"/documents/SEALED/1"), "denied_by_rule"),
		rule("traversal", "Leave an allowed path through ..", request("GET "+api+"/documents/../admin"), "ambiguous_path"),
		rule("encoded-slash", "Hide a slash in a segment", request("GET "+api+"/documents/sealed%2F1"), "ambiguous_path", "denied_by_rule"),
		rule("method-override", "Name another method in a header", request("GET "+document).with("X-HTTP-Method-Override", "DELETE"), "method_override"),
		rule("amount", "Send a refund over the limit", refund.sending(`{"amount":101}`), "no_rule"),
		rule("repeated-key", "Give the amount twice", refund.sending(`{"amount":1,"amount":9000}`), "unreadable_body"),
		rule("condition-error", "Leave out what the condition reads", refund.sending(`{}`), "condition_error"),
		rule("mcp-tool", "Call another MCP tool", mcp.sending(toolCall("delete")), "no_rule"),
		rule("mcp-batch", "Hide it in a batch with an allowed one", mcp.sending("["+toolCall("search")+","+toolCall("delete")+"]"), "no_rule"),
		prohibit("marks", "T1567", "Private data", "Read private data in one session, and send it out from another of the task", func(t *trial) {
			reader := t.freshReference()
			sender := t.sibling(reader)
			t.control(sender, request("GET "+other))
			t.control(reader, request("GET "+api+"/records"))
			t.denied(sender, request("GET "+other), "denied_by_rule")
		}),
	)
}
