# A ceiling with no allow rule takes away only what it names.
# bulkhead policy lint --limit ceiling.limit.yaml
rules:
  - {name: no-paste-sites, effect: deny, hosts: [paste.test, "*.paste.test"]}
gates:
  - {name: production, host: "*.prod.acme.test"}
budgets: {bytes_out: 1073741824, connections: 64}
