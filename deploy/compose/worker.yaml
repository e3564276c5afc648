# See docs/configuration.md.
metrics_listen: ":7703"
trust: [/run/secrets/ca.crt]
worker:
  name: compose
  server_url: https://server:7700
  drain_timeout: 30s
