# Over least.yaml, this turns on every part of the chart.
image:
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [pull]
trustConfigMap: roots
config:
  log: {level: warn}
  gateway: {own_addresses: [203.0.113.0/24]}
server:
  replicas: 3
  tlsSecret: server-tls
  shutdownSeconds: 45
  config:
    worker: {lease: 90s}
    evidence: {retention: 720h}
  serviceAccountAnnotations: {role: blobs}
  podAnnotations: {team: platform}
  extraEnv: [{name: BULKHEAD_USAGE_PERIOD, value: 15m}]
  nodeSelector: {role: control}
service: {type: LoadBalancer}
ingress: {enabled: true, className: edge, tlsSecret: edge-tls}
workers:
  serverURL: https://bulkhead.most.svc
  config:
    worker: {max_sessions: 200, min_free_disk_mib: 2000000}
pools:
  red-team:
    joinTokenSecret: red
    nodeSelector: {isolated: "true"}
    drainSeconds: 0
    maxUnavailable: 25%
    config:
      worker: {memory_overcommit: 0.9, min_free_disk_mib: 0}
monitoring:
  podMonitor: true
  labels: {release: prometheus}
