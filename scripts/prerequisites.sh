#!/usr/bin/env bash
# Installs the programs that `build` or `test` needs and this machine lacks.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

missing=()
need() { have "$1" || missing+=("$2"); }

have go || die "Go 1.26 or later is needed on the PATH; see https://go.dev/doc/install"
need gcc gcc
need flock util-linux
if have apt-get; then
  need mmdebstrap mmdebstrap
  [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing+=(debian-archive-keyring)
  [ "$(id -u)" = 0 ] || need newuidmap uidmap
fi
if [ "$1" = test ]; then
  need git git
  need shellcheck shellcheck
  # Only to show that the assurance suite fails without gVisor.
  [ -x /usr/sbin/runc ] || need runc runc
  need redis-server redis-server
  need ip iproute2
  # These are for the tests of deploy/.
  need curl curl
  need mkfs.ext4 e2fsprogs
  need openssl openssl
  need systemd-analyze systemd
  need tini tini
  need node nodejs
  need npm npm
  have chromium-browser || have google-chrome || need chromium chromium
  [ -e /usr/include/stdlib.h ] || missing+=(libc6-dev) # for the race detector
  have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
fi

if [ ${#missing[@]} -gt 0 ]; then
  have apt-get || die "install these with your package manager, then try again: ${missing[*]}"
  say "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

# conda-forge's Prometheus has no promtool. Debian's is only unpacked, since installing it starts a server.
unpack_promtool() {
  have apt-get || die "install promtool with your package manager, then try again"
  cd "$1"
  as_root apt-get update -qq
  apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus # it was split off after Debian 12
  dpkg-deb --fsys-tarfile ./*.deb | tar --extract --strip-components=3 ./usr/bin/promtool
  rm ./*.deb
}

if [ "$1" = test ]; then
  conda_tool seaweedfs=4.18 weed
  conda_tool docker-compose=5.5.1 docker-compose
  conda_tool kubernetes-helm=4.2.0 helm
  conda_tool kubernetes-server=1.34.3 kube-apiserver
  conda_tool etcd=3.4.16 etcd
  promtool=$(command -v promtool) || promtool=$(cached promtool unpack_promtool)/promtool
  [ "$promtool" -ef "$ROOT/bin/tools/promtool" ] || ln -sf "$promtool" "$ROOT/bin/tools/promtool"
  for package in e2e/testdata/oidc deploy/compose/oidc; do
    cd "$ROOT/$package"
    # npm writes this file last.
    [ node_modules/.package-lock.json -nt package-lock.json ] || slow "Installing the npm packages of $package" npm ci --include=dev
  done
fi
