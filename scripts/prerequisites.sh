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
  need mkfs.ext4 e2fsprogs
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

if [ "$1" = test ]; then
  conda_tool seaweedfs=4.18 weed
  cd "$ROOT/e2e/testdata/oidc"
  # npm writes this file last.
  [ node_modules/.package-lock.json -nt package-lock.json ] || slow "Installing the tests' npm packages" npm ci --include=dev
fi
