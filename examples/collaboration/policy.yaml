# The agent reads documents and saves drafts by itself. Publishing takes a person.
version: 1
tier: development
secrets: [{name: collab, env: COLLAB_TOKEN}]
rules:
  - {name: read, effect: allow, host: api.collab.test, methods: [GET], paths: ["/v1/documents/**"]}
  - {name: draft, effect: allow, host: api.collab.test, methods: [PUT], paths: ["/v1/drafts/*"]}
  - {name: upload, effect: allow, host: api.collab.test, methods: [POST], paths: [/v1/uploads]}
gates:
  - {name: review-uploads, host: api.collab.test, paths: [/v1/uploads], approval: {wait_seconds: 600}}
