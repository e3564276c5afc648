#!/bin/sh
# Runs SeaweedFS with one bucket. Its other parts ask for no key, so only S3 listens beyond loopback.
set -eu
cd /data

until curl -fs -o /dev/null http://127.0.0.1:8888/buckets/bulkhead/; do
  sleep 1
  curl -fs -o /dev/null http://127.0.0.1:8333/healthz || continue
  echo 's3.bucket.create -name bulkhead' | weed -logtostderr=true shell -master=127.0.0.1:9333 -filer=127.0.0.1:8888 || true
done &

exec weed -logtostderr=true server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 \
  -master.telemetry=false -master.electionTimeout=1s -master.volumeSizeLimitMB=1024 -volume.max=0 -volume.preStopSeconds=0 \
  -s3 -s3.ip.bind=0.0.0.0 -s3.config=/run/secrets/s3.json -s3.port.iceberg=0
