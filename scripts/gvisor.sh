#!/usr/bin/env bash
# Puts gVisor in bin/runtime: an installed release that passes doctor, or else
# the pinned revision, built once. With --pinned, it is always that.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

VERSION=v0.0.0-20261203234649-79e94b173005
TOOLCHAIN=go1.27.3

build() {
  local out=$1 module=gvisor.dev/gvisor source
  export GOTOOLCHAIN=$TOOLCHAIN CGO_ENABLED=0
  cd "$out"
  # Go refuses a GOBIN when it cross-compiles.
  slow "Building gVisor $VERSION (a few minutes, once)" env GOBIN= GOMODCACHE="$(go env GOMODCACHE)" GOPATH="$out/go" \
    go install -v -trimpath "$module/runsc@$VERSION" "$module/runsc/cmd/sentry@$VERSION"
  find go/bin -type f -exec mv -t . {} +
  rm -rf go
  source=$(go list -m -f '{{.Dir}}' "$module@$VERSION")/runsc

  # runsc looks for its companions in gvisor-bin, beside itself.
  mkdir gvisor-bin
  mv sentry gvisor-bin/gvisor_sentry
  freestanding "$source/prewarmer/prewarmer.c" gvisor-bin/gvisor-sentry-prewarmer
  freestanding "$source/procumounter/procumounter.c" gvisor-bin/gvisor-proc-umounter
  freestanding "$source/fdparking/fdparking.c" gvisor-bin/runsc-fd-parking
  # Built this way, runsc does not know its own version.
  echo "$VERSION" >runsc.version
}

freestanding() {
  "$(c_compiler)" -O2 -static -nostdlib -ffreestanding -fno-stack-protector -fno-pie -no-pie -o "$2" "$1"
}

runsc=
if [ "${1:-}" != --pinned ] && runsc=$(command -v runsc) && "$BIN/bulkhead" doctor --runsc "$runsc" >&2; then
  runsc=$(realpath "$runsc") # it may be the link made below, or a relative path
  say "Using the installed gVisor, $runsc"
else
  [ -z "$runsc" ] || say "The installed gVisor does not pass doctor, so the pinned one is used"
  runsc=$(cached "gvisor-$VERSION-$(go env GOARCH)" build)/runsc
fi
ln -sfn "$runsc" "$RUNTIME/runsc"
