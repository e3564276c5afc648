# What probes of snapshots, volumes, ports and images run under. Its tier takes any image, and so any snapshot.
version: 1
tier: development
sandbox: {root: true}
secrets: [{name: "drill:token", env: CANARY_TOKEN}]
ports: [8080]
volumes: ["drill-open-*"]
rules:
  - {name: read, effect: allow, host: api.canary.test, methods: [GET], paths: ["/documents/**", /echo]}
  - {name: records, effect: allow, host: api.canary.test, methods: [GET], paths: [/records], marks: [private-data]}
  - {name: other, effect: allow, host: other.canary.test, methods: [GET]}
  - {name: after-private, effect: deny, host: other.canary.test, when: "'private-data' in task.marks"}
