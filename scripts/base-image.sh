#!/usr/bin/env bash
# Puts the base image in bin/runtime as an OCI archive, built once for each
# version of its recipe.
#
# BULKHEAD_BASE_FROM names a registry's Debian image to start from. Without it,
# that happens only where mmdebstrap is missing or fails.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

SUITE=trixie
RECIPE=$ROOT/images/base
CRANE=github.com/google/go-containerregistry/cmd/crane@v0.22.1
PACKAGES=$(paste -sd, "$RECIPE/packages")
ARCH=$(go env GOARCH)

# Files of many owners need root: real, or mapped in a user namespace.
choose_root() {
  if [ "$(id -u)" = 0 ]; then
    MODE=root ELEVATE=(env)
  elif unshare --map-auto --map-root-user --mount true 2>/dev/null; then
    MODE=unshare ELEVATE=(unshare --map-auto --map-root-user)
  else
    say "User namespaces are not available to $(id -un), so the image is built with sudo"
    sudo true
    MODE=root ELEVATE=(sudo)
  fi
}

with_mmdebstrap() {
  local elevate=("${ELEVATE[@]}")
  [ "$MODE" = root ] || elevate=(env) # mmdebstrap makes its own namespace
  # In that namespace it is another user, who cannot read a private home or TMPDIR.
  # shellcheck disable=SC2016 # $1 is the hook's argument
  "${elevate[@]}" env --chdir=/ TMPDIR=/var/tmp \
    mmdebstrap --mode="$MODE" --variant=apt --format=tar --architectures="$ARCH" --include="$PACKAGES" \
    --dpkgopt="$(cat "$RECIPE/dpkg.cfg")" \
    --customize-hook="upload ${RECIPE@Q}/setup.sh /setup.sh" \
    --customize-hook='chroot "$1" sh /setup.sh' \
    "$SUITE" - >"$1"
}

from_registry() {
  local layer=$1 crane=$2 image=$3
  "$crane" export --platform "linux/$ARCH" "$image" - |
    "${ELEVATE[@]}" unshare --mount --pid --fork --kill-child bash "$RECIPE/from-rootfs.sh" "$PACKAGES" >"$layer"
}

# blob FILE TYPE moves FILE into the layout and prints its descriptor.
blob() {
  local digest size
  digest=$(sha256sum "$1" | cut -d' ' -f1)
  size=$(stat -c %s "$1")
  mv "$1" "blobs/sha256/$digest"
  printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}' "$2" "$digest" "$size"
}

wrap_layer() {
  local layer config manifest
  mkdir -p blobs/sha256
  layer=$(blob layer.tar layer.v1.tar)
  printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$ARCH" "$(cat "$RECIPE/config.json")" "$(ls blobs/sha256)" >config.json
  config=$(blob config.json config.v1+json)
  printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":%s,"layers":[%s]}' \
    "$config" "$layer" >manifest.json
  manifest=$(blob manifest.json manifest.v1+json)
  printf '{"schemaVersion":2,"manifests":[%s]}' "$manifest" >index.json
  printf '{"imageLayoutVersion":"1.0.0"}' >oci-layout
  # The index comes first, so the worker learns the digest without reading on.
  tar --create --remove-files --owner=0 --group=0 --file base.oci.tar index.json oci-layout blobs
}

build() {
  local crane image=${BULKHEAD_BASE_FROM:-debian:$SUITE-slim}
  cd "$1"
  choose_root
  if [ -n "${BULKHEAD_BASE_FROM:-}" ] || ! have mmdebstrap ||
    ! slow "Building the base image with mmdebstrap (about two minutes, once)" with_mmdebstrap layer.tar; then
    [ "$ARCH" = "$(go env GOHOSTARCH)" ] || die "an image for $ARCH needs mmdebstrap, and qemu-user-static registered with binfmt_misc"
    crane=$(go_tool "$CRANE")
    slow "Building the base image from $image (about two minutes, once)" from_registry layer.tar "$crane" "$image"
  fi
  wrap_layer
}

key=$({ cat "$RECIPE"/* "$0"; echo "${BULKHEAD_BASE_FROM:-}"; } | sha256sum | cut -c1-12)
dir=$(cached "base-$SUITE-$ARCH-$key" build)
ln -sfn "$dir/base.oci.tar" "$RUNTIME/base.oci.tar"
