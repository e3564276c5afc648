#!/usr/bin/env bash
# Boots Debian under qemu's software emulation, with no network, and runs e2e/machines/vm.sh there on the .deb in dist/.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

PACKAGES=linux-image-cloud-amd64,systemd-sysv,udev,dbus,sudo,passwd,ca-certificates
"$ROOT/scripts/prerequisites.sh" vm

machine() {
  cd "$1"
  slow "Making a Debian machine (a few minutes, once)" as_root mmdebstrap --mode=root --variant=apt --architectures=amd64 --include=$PACKAGES trixie root
  as_root cat root/vmlinuz | cat >kernel
  as_root cat root/initrd.img | cat >initrd
  truncate --size 16G disk
  as_root mkfs.ext4 -q -d root disk
  as_root rm -rf --one-file-system root
}
dir=$(cached "vm-trixie-$(cksum <<<$PACKAGES | cut -d' ' -f1)" machine)

work=$(mktemp -d /var/tmp/bulkhead-vm.XXXXXX)
trap 'rm -rf "$work"' EXIT
mkdir "$work/given"
cp "$ROOT"/dist/bulkhead_*_amd64.deb "$ROOT/e2e/machines/vm.sh" "$work/given/"
(cd "$ROOT" && GOARCH=amd64 CGO_ENABLED=0 go test -trimpath -c -o "$work/given/e2e.test" ./e2e)
truncate --size 1G "$work/given.ext4"
mkfs.ext4 -q -d "$work/given" "$work/given.ext4"

say "Booting. Emulated, this takes ten to thirty minutes"
# Newer processors are slower to emulate. The first serial port has the kernel's and systemd's messages, and the second the test's.
timeout 1h qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 6G -nic none -display none -monitor none -no-reboot \
  -kernel "$dir/kernel" -initrd "$dir/initrd" -drive "file=$dir/disk,format=raw,if=virtio,snapshot=on" \
  -drive "file=$work/given.ext4,format=raw,if=virtio" -serial "file:$work/console" -serial stdio \
  -append "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force \
    systemd.run=\"/bin/sh -c 'mount /dev/vdb /mnt && bash /mnt/vm.sh $* >/dev/ttyS1 2>&1'\"" </dev/null | tee "$work/log"
grep -q '^ALL PASSED' "$work/log" || { tail -n 20 "$work/console" >&2; die "the tests in the machine failed"; }
