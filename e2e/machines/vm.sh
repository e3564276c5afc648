#!/usr/bin/env bash
# Runs in the virtual machine, as root. It takes the names of the parts below, or does them all.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO"; journalctl --no-pager --lines 30 --unit "bulkhead-*"' ERR
export HOME=/root

tour() {
  useradd --create-home newcomer
  echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/newcomer
  runuser -u newcomer /opt/bulkhead/examples/collaboration/run
}

limits() {
  BULKHEAD_E2E_PROGRAM=/opt/bulkhead/bulkhead /mnt/e2e.test -test.v -test.timeout 40m \
    -test.run 'TestLimitsAreInForce|TestGreedyProcessDiesAlone|TestManySmallProcessesReachTheHostLimit|TestFullDisk|TestProcessLimit'
}

patiently() {
  for _ in $(seq 150); do
    "$@" 2>/dev/null && return
    sleep 2
  done
  "$@"
}

# As docs/deploying.md has it.
units() {
  local server=(runuser -u bulkhead -- bulkhead server) config=(--config /etc/bulkhead/server.yaml) session token
  install -m 0640 -g bulkhead <(echo 'listen: 127.0.0.1:7700') /etc/bulkhead/server.yaml
  systemctl enable --now bulkhead-server
  patiently bash -c ': </dev/tcp/127.0.0.1/7700'
  token=$("${server[@]}" join-token "${config[@]}")
  install -m 0600 <(echo "worker: {server_url: 'http://127.0.0.1:7700', join_token: $token}") /etc/bulkhead/worker.yaml
  systemctl enable --now bulkhead-worker

  export BULKHEAD_URL=http://127.0.0.1:7700 BULKHEAD_API_KEY
  BULKHEAD_API_KEY=$(bulkhead break-glass "${config[@]}" --reason 'the first tenant')
  BULKHEAD_API_KEY=$(bulkhead tenant new acme | grep -o 'bhk_[^ ]*')
  session=$(bulkhead session new --queue 10m --timeout 1h)
  bulkhead exec -n "$session" -- sh -c 'echo kept >note'

  echo "== A paused session resumes"
  bulkhead session pause "$session"
  bulkhead session resume "$session"
  echo "== A worker that crashes is restarted, and adopts its sandbox"
  systemctl kill --kill-whom=main --signal=KILL bulkhead-worker
  [ "$(patiently bulkhead exec -n "$session" -- cat note)" = kept ]
  echo "== An upgrade and a restart of the server leave it running"
  dpkg --install /mnt/bulkhead_*.deb
  systemctl restart bulkhead-server
  [ "$(patiently bulkhead exec -n "$session" -- cat note)" = kept ]

  echo "== Removing the package ends every sandbox, and keeps the data"
  dpkg --purge bulkhead
  [ -z "$(find /sys/fs/cgroup -name 'ses_*' -o -name 'sbx_*')" ]
  [ -s /var/lib/bulkhead/server/master.key ]
}

[ "$(stat --file-system --format %T /sys/fs/cgroup)" = cgroup2fs ]
uname -r
echo "127.0.1.1 $(uname -n)" >>/etc/hosts
dpkg --install /mnt/bulkhead_*.deb >/dev/null
bulkhead doctor
[ $# -gt 0 ] || set -- tour limits units
for part; do
  "$part"
  echo "PASSED: $part, at $SECONDS s"
done
echo ALL PASSED
