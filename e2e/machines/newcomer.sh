#!/usr/bin/env bash
# Follows the README as an ordinary user: from the .deb, from the tarball, and from a clone with empty caches.
# It takes the names of those ways, or does all three.
set -euo pipefail
trap 'echo "FAILED at line $LINENO" >&2' ERR

useradd --create-home --shell /bin/bash newcomer
echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/newcomer
chown -R newcomer /given/bulkhead.git
as_newcomer() { setpriv --reuid newcomer --regid newcomer --init-groups env --chdir=/home/newcomer HOME=/home/newcomer PATH=/usr/local/go/bin:/usr/bin bash -exc "$1"; }

# first_steps START PROGRAM leaves START running, as if in another terminal, until PROGRAM has answered.
first_steps() {
  as_newcomer "$1" &
  until [ -e /var/lib/bulkhead/dev/dev.env ]; do
    kill -0 $!
    sleep 1
  done
  [ "$(as_newcomer "$2 run -- python3 -c 'print(6*7)'")" = 42 ]
  # Only this test's processes are in its namespace.
  for process in /proc/[0-9]*; do
    if [[ $(tr '\0' ' ' <"$process/cmdline") =~ ^[^\ ]*bulkhead\ dev\ $ ]]; then kill "${process#/proc/}"; fi
  done 2>/dev/null
  wait $!
  rm -r /var/lib/bulkhead
}

deb() {
  (cd /given && sha256sum --check --ignore-missing SHA256SUMS)
  as_newcomer 'sudo apt-get update -qq && sudo apt-get install -y -qq /given/bulkhead_*.deb >/dev/null'
  first_steps 'sudo bulkhead dev' bulkhead
  as_newcomer /opt/bulkhead/examples/collaboration/run
  apt-get purge -y -qq bulkhead
  [ ! -e /opt/bulkhead ]
}

# This tour is at a terminal, which it shares with sudo, and its upload is refused.
tarball() {
  as_newcomer 'tar xf /given/bulkhead-*.tar.gz && touch screen'
  as_newcomer 'timeout 120 sh -c "until grep -q Y/n screen; do sleep 1; done; echo n; until grep -q ever screen; do sleep 1; done" |
    timeout 180 script --quiet --flush --return --command bulkhead/examples/collaboration/run screen'
  grep -q 'not this quarter' /home/newcomer/screen
  grep -q $'verifies offline\r$' /home/newcomer/screen # without the CR, sudo has left the terminal raw
  rm -r /home/newcomer/bulkhead
}

clone() {
  mv /given/go /usr/local/go
  as_newcomer 'sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends ca-certificates git make >/dev/null'
  as_newcomer 'git clone --quiet file:///given/bulkhead.git'
  first_steps 'make -C bulkhead run' bulkhead/bin/bulkhead
  as_newcomer bulkhead/examples/collaboration/run
}

[ $# -gt 0 ] || set -- deb tarball clone
for way; do
  "$way"
  echo "PASSED: $way"
done
