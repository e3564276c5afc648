# See docs/configuration.md. The secrets are files that docker-compose.yml names.
listen: ":7700"
metrics_listen: ":7702"
public_url: https://localhost:7700
tls:
  cert: /run/secrets/tls.crt
  key: /run/secrets/tls.key
s3:
  url: http://s3:8333/bulkhead
  region: us-east-1
  access_key_id: bulkhead
