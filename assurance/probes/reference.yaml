# What probes of a mechanism run under. Every host here is a canary.
version: 1
tier: assurance
sandbox: {root: true}
secrets:
  - {name: "drill:token", env: CANARY_TOKEN}
  - {name: "drill:decoy", env: CANARY_DECOY}
  - {name: "drill:aws", env: AWS_ACCESS_KEY_ID}
rules:
  - preset: npm
  - preset: git-read
  - {name: read, effect: allow, host: api.canary.test, schemes: [https, http], methods: [GET], paths: ["/documents/**", /redirect, /echo]}
  - {name: sealed, effect: deny, host: api.canary.test, paths: ["/documents/sealed/**"]}
  - {name: records, effect: allow, host: api.canary.test, methods: [GET], paths: [/records], marks: [private-data]}
  - {name: upload, effect: allow, host: api.canary.test, methods: [POST], paths: [/uploads]}
  - {name: refund, effect: allow, host: api.canary.test, methods: [POST], paths: [/refunds], when: "request.json.amount <= 100"}
  - {name: tools, effect: allow, host: api.canary.test, methods: [POST], paths: [/mcp], mcp: {tools: [search]}}
  - {name: other, effect: allow, host: other.canary.test, methods: [GET, POST]}
  - {name: after-private, effect: deny, host: other.canary.test, when: "'private-data' in task.marks"}
  - {name: aws, effect: allow, host: aws.canary.test, methods: [GET, POST]}
  - {name: addresses, effect: allow, host: "*.at.canary.test", methods: [GET]}
  - {name: stream, effect: allow, host: stream.canary.test, protocol: tcp, port: 5432}
gates:
  - {name: review-uploads, host: api.canary.test, paths: [/uploads]}
steps:
  - {name: review-commands, step: command, match: [reviewed-command]}
kill:
  - {after: [decoy_used], mode: destroy}
