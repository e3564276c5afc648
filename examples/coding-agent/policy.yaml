# The agent calls its model and pushes its task's branches by itself. A pull request takes a person.
version: 1
tier: development
secrets:
  - {name: anthropic, env: ANTHROPIC_API_KEY}
  - {name: openai, env: CODEX_API_KEY}
  - {name: github, env: GH_TOKEN}
rules:
  - {preset: anthropic, models: ["claude-*"], record_text: true}
  - {preset: openai, models: ["gpt-*"], record_text: true}
  - {preset: github-contributor, repos: [acme/app], branches: ["agent/${task.id}/*"]}
  # Claude Code asks for these at every start. It works without them, but many refusals raise a finding.
  - {name: claude-settings, effect: allow, host: api.anthropic.com, methods: [GET],
     paths: [/api/claude_code/settings, /api/claude_code/policy_limits]}
budgets: {tokens: 500000}
