#!/usr/bin/env bash
# Installs the programs that `build`, `test`, `dist` or `vm` needs and this machine lacks.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

missing=()
need() { have "$1" || missing+=("$2"); }

have go || die "Go 1.26 or later is needed on the PATH; see https://go.dev/doc/install"
need gcc gcc
[ -e /usr/include/stdlib.h ] || missing+=(libc6-dev) # for gVisor's helpers in C, and the race detector
need flock util-linux
if have apt-get; then
  need mmdebstrap mmdebstrap
  [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing+=(debian-archive-keyring)
  [ "$(id -u)" = 0 ] || need newuidmap uidmap
fi
if [ "$1" = test ]; then
  need git git
  need jq jq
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
  have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
fi
if [ "$1" = dist ]; then
  need dpkg-deb dpkg
  if [ "$(c_compiler)" != gcc ]; then
    need "$(c_compiler)" "gcc-$(c_compiler | sed 's/-gcc$//; s/_/-/')"
    [ -e "/usr/$(c_compiler | sed 's/-gcc$//')/include/stdlib.h" ] || missing+=("libc6-dev-$(go env GOARCH)-cross")
    # The base image's packages run their own programs as they are installed.
    need qemu-aarch64-static qemu-user-static
    need arch-test arch-test
  fi
fi
if [ "$1" = vm ]; then
  need qemu-system-x86_64 qemu-system-x86
  need mkfs.ext4 e2fsprogs
fi

if [ ${#missing[@]} -gt 0 ]; then
  have apt-get || die "install these with your package manager, then try again: ${missing[*]}"
  say "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

# deb_tool PROGRAM PACKAGE... links a program of the first such package into bin/tools, without installing that.
deb_tool() {
  local program=$1 packages=("${@:2}") dir
  # shellcheck disable=SC2317 # called by cached
  unpack() {
    have apt-get || die "the tests take $program from a Debian package, which needs apt-get"
    cd "$1"
    as_root apt-get update -qq
    for package in "${packages[@]}"; do apt-get download -qq "$package" 2>/dev/null && break; done
    dpkg-deb --fsys-tarfile ./*.deb | tar --extract --wildcards --transform 's,.*/,,' "*/bin/$program"
    rm ./*.deb
  }
  dir=$(cached "$program" unpack)
  ln -sf "$dir/$program" "$ROOT/bin/tools/$program"
}

if [ "$1" = test ]; then
  conda_tool seaweedfs=4.18 weed
  conda_tool docker-compose=5.5.1 docker-compose
  conda_tool kubernetes-helm=4.2.0 helm
  conda_tool kubernetes-server=1.34.3 kube-apiserver
  conda_tool etcd=3.4.16 etcd
  conda_tool cosign=3.0.4 cosign
  # The oldest Python that the SDK supports, with what it needs and what builds and checks it.
  conda_tool "python=3.10.22 httpx=0.28.1 anyio=4.14.2 wsproto=1.3.2 flit-core=4.0.2 pip=26.2.1 pytest=9.1.1 ruff=0.16.9 mypy=1.20.0" python ruff
  # conda-forge's Prometheus has no promtool, and installing Debian's starts a server.
  deb_tool promtool promtool prometheus
  deb_tool busybox busybox-static
  deb_tool gh gh
  ln -sf "$(go_tool github.com/oasdiff/oasdiff@v1.46.0)" "$ROOT/bin/tools/oasdiff"
  deb_tool docker-registry docker-registry
  for package in e2e/testdata/oidc e2e/testdata/clients deploy/compose/oidc sdk/typescript; do
    cd "$ROOT/$package"
    # npm writes this file last.
    [ node_modules/.package-lock.json -nt package-lock.json ] || slow "Installing the npm packages of $package" npm ci --include=dev
  done
  slow "Preparing the OpenAI Agents example" "$ROOT/examples/openai-agents/install"
  slow "Fetching the coding agents of the example" "$ROOT/examples/coding-agent/install"
fi
