#!/usr/bin/env bash
# Links bin/tools/debian to as much of Debian's archive as the shipped templates install,
# by host and path, so that a test can serve it from loopback.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

mapfile -t packages < <(grep -h -A1 'apt-get install' "$ROOT"/templates/shipped/*.Dockerfile | sed -n 's/^ \+\([a-z].*\) && \\$/\1/p' | xargs -n1)

fetch() {
  local layer list url file sum
  cd "$1"
  layer=$(tar --list --verbose --file "$RUNTIME/base.oci.tar" | sort -k3,3n | awk 'END {print $6}')
  mkdir -p root/var/lib/apt/lists/partial root/var/cache/apt/archives/partial
  tar --extract --to-stdout --file "$RUNTIME/base.oci.tar" "$layer" | tar --extract --directory root ./etc/apt ./var/lib/dpkg/status ./usr/share/keyrings
  local apt=(apt-get -qq -o "Dir=$1/root" -o "Dir::State::status=$1/root/var/lib/dpkg/status" -o Dir::Etc::TrustedParts=/etc/apt/trusted.gpg.d
    -o Acquire::GzipIndexes=false -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  for list in root/var/lib/apt/lists/*_{InRelease,Packages}; do
    install -D -m 644 "$list" "$(basename "$list" | tr _ /)"
  done
  "${apt[@]}" install -o Acquire::ForceHash=SHA256 --print-uris --no-install-recommends "${packages[@]}" | tr -d "'" | while read -r url _ _ sum; do
    url=${url#http://}
    file=$(printf %b "${url//%/\\x}")
    mkdir -p "${file%/*}"
    printf '%s\n' "http://$url" "$1/$file" "$sum"
  done | xargs -d '\n' -n 300 /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" download-file
  rm -rf root
}

# Some of Debian's lists are valid for only a week.
key=$({ printf '%s\n' "${packages[@]}"; date +%F; readlink "$RUNTIME/base.oci.tar"; } | sha256sum | cut -c1-12)
dir=$(cached "debian-$key" fetch)
find "$CACHE" -maxdepth 1 -name 'debian-*' ! -name "debian-$key*" -exec rm -rf {} +
ln -sfn "$dir" "$ROOT/bin/tools/debian"
