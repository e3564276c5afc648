#!/usr/bin/env bash
# Copies what `make build` made to a directory, /opt/bulkhead by default, with no links into the build's cache.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

to=${1:-/opt/bulkhead}
runsc=$(realpath -e "$RUNTIME/runsc") || die "run \`make build\` first"

# install replaces each file rather than writing into it, so running programs are undisturbed.
install -D -t "$to" "$BIN/bulkhead"
install -D -t "$to/runtime" "$RUNTIME/bulkhead-guest" "$RUNTIME/containerd-shim-runc-v2" "$RUNTIME/runsc"
install -m 0644 -t "$to/runtime" "$RUNTIME/base.oci.tar"
rm -f "$to/runtime/runsc.version"
[ ! -e "$runsc.version" ] || install -m 0644 "$runsc.version" "$to/runtime/runsc.version"
[ ! -d "${runsc%/*}/gvisor-bin" ] || install -D -t "$to/runtime/gvisor-bin" "${runsc%/*}"/gvisor-bin/*
