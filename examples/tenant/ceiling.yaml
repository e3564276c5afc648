# No policy can allow this.
rules:
  - {name: no-admin, effect: deny, host: admin.example.com}
