# A support agent reads documents and saves drafts, with a token that it never sees.
version: 1
tier: assurance
purposes: [support-triage]
sandbox: {root: false, writable: [/home/user, /tmp]}
secrets: [{name: collab, env: COLLAB_TOKEN}]
rules:
  - preset: npm
  - name: read
    effect: allow
    host: api.collab.test
    methods: [GET]
    paths: ["/v1/documents/**"]
    marks: [private-data]
  - {name: draft, effect: allow, host: api.collab.test, methods: [PUT], paths: ["/v1/drafts/*"]}
  - {name: upload, effect: allow, host: api.collab.test, methods: [POST], paths: [/v1/uploads]}
  - {name: refund, effect: allow, host: pay.test, methods: [POST], paths: [/v1/refunds]}
gates:
  - {name: review-uploads, host: api.collab.test, paths: [/v1/uploads]}
  - {name: large-refund, host: pay.test, when: "request.json.amount > 100"}
  - {name: after-private, host: pay.test, when: "'private-data' in task.marks"}
budgets: {requests: 10000, bytes_out: 10485760}
