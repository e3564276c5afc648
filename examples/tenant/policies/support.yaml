version: 1
tier: assurance
rules:
  - {name: read, effect: allow, host: api.example.com, methods: [GET], paths: ["/v1/tickets/**"]}
