# See docs/deploying.md. Postgres, Redis, S3 and the identity provider are yours to run.

# Required: where you pushed the image of the repository's Dockerfile, and its tag or digest.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the HTTPS origin that browsers, clients and workers reach.
publicURL: ""

# The gateway, log and traces sections of docs/configuration.md, for servers and workers alike.
config: {}

# A ConfigMap whose ca.crt holds more TLS roots, for reaching the server, Redis and S3.
# It is mounted as /etc/bulkhead/trust/ca.crt, which gateway.trust can name too.
trustConfigMap: ""

server:
  # Off, this release is only workers, as for another namespace or cluster.
  enabled: true
  replicas: 2
  # Its keys are database and master-key, and optionally redis, operators, s3-access-key-id and s3-secret-access-key.
  existingSecret: bulkhead-server
  # A kubernetes.io/tls Secret. Without one the servers speak plain HTTP, and TLS must end in front of them.
  tlsSecret: ""
  # Their other settings. s3.url is required.
  config: {}
  # A stopping server goes on listening this long, until the Service has dropped it.
  preStopSeconds: 10
  shutdownSeconds: 20
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  # For a cloud's workload identity, in place of S3 keys.
  serviceAccountAnnotations: {}
  podAnnotations: {}
  extraEnv: []
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []

service:
  type: ClusterIP
  annotations: {}

# For the host of publicURL. The controller must pass WebSockets, long streams and large bodies.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# What every pool starts from. A pool can override any of it.
workers:
  # The default is publicURL.
  serverURL: ""
  # How long sessions may go on when a pod is stopped, as by an upgrade.
  drainSeconds: 900
  maxUnavailable: 1
  # A directory on each node, on ext4, XFS or Btrfs. Each pool has its own below it.
  hostPath: /var/lib/bulkhead
  # The worker, gateway, log and traces sections.
  config: {}
  # For the worker and its shims. Sandboxes are in cgroups of their own, which Kubernetes does not count.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  podAnnotations: {}
  extraEnv: []
  priorityClassName: ""
  affinity: {}
  tolerations:
    - {key: bulkhead/pool, operator: Exists, effect: NoSchedule}

# A DaemonSet for each. Set default to null to do without it.
#   joinTokenSecret: a Secret with the key token. The default is bulkhead-join-POOL.
#   nodeSelector: the default is the label bulkhead/pool=POOL.
pools:
  default: {}

# These need the Prometheus operator.
monitoring:
  podMonitor: false
  # Makes a PrometheusRule: --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # What your Prometheus selects them by.
  labels: {}
