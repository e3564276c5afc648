# An agent uses three of an MCP server's tools, and a person confirms each issue it closes.
version: 1
tier: assurance
secrets: [{name: tracker, env: TRACKER_TOKEN}]
rules:
  - name: look
    effect: allow
    host: mcp.tracker.test
    paths: [/mcp]
    mcp: {tools: [search_issues, get_issue]}
  - name: close
    effect: allow
    host: mcp.tracker.test
    paths: [/mcp]
    mcp: {tools: [close_issue]}
    when: mcp.arguments.project == task.customer
gates:
  - {name: confirm-close, host: mcp.tracker.test, mcp: {tools: [close_issue]}}
