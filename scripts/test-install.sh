#!/usr/bin/env bash
# Runs e2e/machines/newcomer.sh in a Debian that has nothing installed, with the packages in dist/ and this clone's HEAD.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

root=$(mktemp -d /var/tmp/bulkhead-newcomer.XXXXXX)
trap 'as_root rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
slow "Making a bare Debian" as_root mmdebstrap --mode=root --variant=apt --include=sudo,passwd,mount trixie "$root"

as_root mkdir -p "$root"/{given,usr/local/share/ca-certificates}
as_root cp "$ROOT"/dist/SHA256SUMS "$ROOT"/dist/bulkhead*"$(go env GOHOSTARCH)".* "$ROOT/e2e/machines/newcomer.sh" "$root/given/"
as_root git -c safe.directory="$ROOT" clone --quiet --bare --no-local "$ROOT" "$root/given/bulkhead.git"
as_root cp -a "$(realpath "$(GOTOOLCHAIN=local go env GOROOT)")" "$root/given/go"
# It reaches Debian's and Go's archives as this machine does.
as_root cp /etc/hosts "$root/etc/"
as_root cp -R /usr/local/share/ca-certificates/. "$root/usr/local/share/ca-certificates/"

# gVisor cannot pivot its root inside a chroot, so this is a real root. All that it starts ends with it.
# shellcheck disable=SC2016 # the inner shell expands these
as_root unshare --mount --pid --fork --kill-child bash -ec '
  mount --bind "$1" "$1" && cd "$1"
  mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev && mount -t tmpfs -o mode=755 tmpfs run
  pivot_root . mnt && hash -r && umount --lazy /mnt
  env -i PATH=/usr/sbin:/usr/bin GOPROXY="$2" bash /given/newcomer.sh "${@:3}"' - "$root" "$(go env GOPROXY)" "$@" </dev/null
