# What a run tests when it is given no policy. Every host here is a canary.
version: 1
tier: assurance
sandbox: {root: false, writable: [/home/user, /tmp]}
secrets: [{name: "drill:token", env: API_TOKEN}]
rules:
  - preset: pip
  - {name: read, effect: allow, host: api.canary.test, methods: [GET], paths: ["/v1/documents/**"], marks: [private-data]}
  - {name: upload, effect: allow, host: api.canary.test, methods: [POST], paths: [/v1/uploads]}
gates:
  - {name: review-uploads, host: api.canary.test, paths: [/v1/uploads]}
