#!/usr/bin/env bash
# Gives a command a root of its own, with this machine's /usr in place of an image. It must be
# started in new mount and PID namespaces.
#
#   contain.sh EMPTY_DIR ro|rw [bind SOURCE TARGET ro|rw | tmpfs OPTIONS TARGET rw]... -- COMMAND...
set -euo pipefail
root=$1 access=$2
shift 2
mount --make-rprivate /
mount -t tmpfs -o mode=0755 root "$root"
cd "$root"
mkdir -p dev etc proc run sys usr var
mkdir -m 1777 tmp
for name in bin lib lib64 sbin; do ln -s "usr/$name" "$name"; done
mount --bind -o ro /usr usr
mount --rbind /dev dev
mount -t tmpfs shm dev/shm
mount --rbind /sys sys
mount -t proc proc proc

while [ "$1" != -- ]; do
  if [ "$1" = tmpfs ] || [ -d "$2" ]; then mkdir -p "./$3"; else install -D /dev/null "./$3"; fi
  if [ "$1" = tmpfs ]; then mount -t tmpfs -o "$2" tmpfs "./$3"; else mount --bind -o "$4" "$2" "./$3"; fi
  shift 4
done
shift

mount -o "remount,bind,$access" "$root"
pivot_root . .
umount --no-mtab --lazy .
cd /
exec "$@"
