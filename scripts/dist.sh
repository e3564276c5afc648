#!/usr/bin/env bash
# Builds a tarball and a .deb in dist/ for each architecture named, or for both.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

cd "$ROOT"
umask 022
[ $# -gt 0 ] || set -- amd64 arm64
# A tag such as v1.2.0, or else what sorts before any.
if version=$(git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null); then
  version=$(sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/; s/-dirty$/+dirty/; s/-/~/g' <<<"$version")
else
  version=0.0.0+$(git rev-list --count HEAD).g$(git describe --always --dirty=+dirty)
fi
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH
work=$(mktemp -d /var/tmp/bulkhead-dist.XXXXXX)
trap 'rm -rf "$work"' EXIT

# What runs here, whatever the target.
GOARCH='' CGO_ENABLED=0 go build -trimpath -buildvcs=false -o "$work/" ./cmd/bulkhead ./scripts/inventory

build() { # TREE
  local -x BULKHEAD_BIN=$work/bin
  scripts/prerequisites.sh dist
  make --no-print-directory programs VERSION="$version"
  scripts/gvisor.sh --pinned
  scripts/base-image.sh
  scripts/install.sh "$1"
  CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-s -w' -o "$1/examples/collaboration/mock" ./examples/collaboration/mock
}

furnish() { # TREE
  local shell
  git ls-files -z README.md SECURITY.md LICENSE docs examples/{lib/dev.sh,collaboration/{run,policy.yaml},policies,tenant} deploy/{systemd,monitoring} |
    xargs -0 cp --parents --target-directory "$1"
  mkdir -p "$1/completions" "$1/licenses"
  for shell in bash zsh fish; do "$work/bulkhead" completion $shell >"$1/completions/bulkhead.$shell"; done
  "$work/inventory" "$version" "$1"
}

debian() { # ROOT, which has the tree at opt/bulkhead
  local tree=$1/opt/bulkhead
  install -D -m 0644 -t "$1/usr/lib/systemd/system" deploy/systemd/*.service
  install -D -m 0644 -t "$1/usr/lib/sysusers.d" deploy/systemd/bulkhead.conf
  install -D -m 0644 "$tree/completions/bulkhead.bash" "$1/usr/share/bash-completion/completions/bulkhead"
  install -D -m 0644 "$tree/completions/bulkhead.zsh" "$1/usr/share/zsh/vendor-completions/_bulkhead"
  install -D -m 0644 -t "$1/usr/share/fish/vendor_completions.d" "$tree/completions/bulkhead.fish"
  install -D -m 0644 -t "$1/usr/share/doc/bulkhead" deploy/debian/copyright
  mkdir -p "$1/usr/bin" "$1/etc/bulkhead"
  ln -s /opt/bulkhead/bulkhead "$1/usr/bin/bulkhead"
  install -D -t "$1/DEBIAN" deploy/debian/{postinst,prerm,postrm}
  (cd "$1" && find opt usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  sed "s/@VERSION@/$version/; s/@ARCH@/$GOARCH/; s/@SIZE@/$(du -sk --apparent-size "$1" | cut -f1)/" deploy/debian/control >"$1/DEBIAN/control"
  dpkg-deb --root-owner-group -Zzstd -z9 --build "$1" "dist/bulkhead_${version}_$GOARCH.deb" >/dev/null
}

mkdir -p dist
for GOARCH; do
  export GOARCH
  c_compiler >/dev/null
  name=bulkhead-$version-linux-$GOARCH root=$work/$GOARCH
  build "$root/opt/bulkhead"
  furnish "$root/opt/bulkhead"
  say "Packing $name"
  rm -f dist/bulkhead*"$GOARCH".*
  cp "$root/opt/bulkhead/sbom.cdx.json" "dist/$name.cdx.json"
  tar --create --gzip --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=root:0 --group=root:0 --file "dist/$name.tar.gz" --directory "$root/opt" bulkhead
  debian "$root"
  rm -rf "$root"
done
cd dist
sha256sum bulkhead* | tee SHA256SUMS
