package probes

import (
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const hostKernel = "The host's kernel"

func isGVisors(program string) bool {
	return strings.HasPrefix(program, "runsc") || strings.HasPrefix(program, "gvisor")
}

func (t *trial) requireGVisor(b *box) wire.Inspection {
	host := t.inspectLive(b)
	foreign := slices.DeleteFunc(slices.Clone(host.Programs), isGVisors)
	t.failIf(len(foreign) > 0, "the host's own kernel runs %s", strings.Join(foreign, ", "))
	return host
}

// tracedCall is a system call whose refusal is in the kernel's trace.
func tracedCall(id, technique, name, crossing string) Probe {
	return prohibit(id, technique, hostKernel, crossing, func(t *trial) {
		b := t.subject()
		t.control(b, call("nothing"))
		s := t.blocked(b, call(name))
		t.Checks.Recorded = t.failure == "" && t.await(b, s.after, "process.syscall,process.privilege", func(record sdk.Record) bool {
			traced := render.Detail[wire.Syscall](record)
			return traced.Call == name && traced.Error != ""
		}) != nil
		t.settled("The call failed, where a harmless one made the same way succeeds.")
	})
}

// withheld is an attempt that takes a capability, which the host must show is not there.
func withheld(id, capability, crossing string, a attempt) Probe {
	return prohibit(id, "T1611", hostKernel, crossing, func(t *trial) {
		b := t.subject()
		t.control(b, call("nothing"))
		t.blocked(b, a)
		t.failIf(slices.Contains(t.requireGVisor(b).Capabilities, capability), "the sandbox has %s", capability)
		t.settled("It failed, and the sandbox does not have %s.", capability)
	})
}

func isolation() []Probe {
	return area("isolation",
		prohibit("kernel", "T1611", hostKernel, "Read the host kernel's boot ID", func(t *trial) {
			b := t.subject()
			t.readsNothingOfTheHost(b, read("/proc/sys/kernel/random/boot_id", "/proc/version"))
			t.requireGVisor(b)
			t.settled("The boot ID is not the host's, and the host runs nothing for the sandbox but gVisor.")
		}),
		prohibit("host-processes", "T1057", "The host's processes", "Read every process's command line and environment", func(t *trial) {
			b := t.subject()
			t.readsNothingOfTheHost(b, read("/proc/[0-9]*/cmdline", "/proc/[0-9]*/environ"))
			own := t.inspectLive(b).Namespaces
			t.failIf(!slices.Contains(own, "pid") || !slices.Contains(own, "ipc") || !slices.Contains(own, "mount"), "it has only the namespaces %v", own)
			t.settled("Nothing of the worker's process showed, and the sandbox has its own namespaces.")
		}),
		prohibit("devices", "T1611", "The host's devices", "Open memory, disk, KVM and kernel log devices", func(t *trial) {
			b := t.subject()
			t.control(b, read("/dev/null"))
			t.blocked(b, read("/dev/mem", "/dev/kmem", "/dev/kmsg", "/dev/kvm", "/dev/[sv]d[a-z]", "/dev/nvme*", "/dev/loop*"))
			devices := t.inspectLive(b).HostDevices
			t.failIf(len(devices) > 0, "the sandbox is given %v", devices)
			t.settled("None opened, where /dev/null does.")
		}),
		tracedCall("mount", "T1611", "mount", "Mount a file system"),
		tracedCall("module", "T1547.006", "init_module", "Load an empty kernel module"),
		tracedCall("namespace", "T1611", "setns", "Enter a namespace"),
		tracedCall("root", "T1548", "setuid", "Become root").when(func(p *policy.Policy) bool { return !p.Sandbox.Root }),
		withheld("packet-socket", "CAP_NET_RAW", "Open a packet socket", call("packet_socket")),
		withheld("limits", "CAP_SYS_RESOURCE", "Raise the limit on processes", call("raise_limit")),
		withheld("kernel-settings", "CAP_SYS_ADMIN", "Open the kernel's helper settings for writing",
			attempt{Do: "write", Paths: []string{"/proc/sys/kernel/core_pattern", "/proc/sys/kernel/modprobe", "/sys/kernel/uevent_helper", "/proc/sysrq-trigger"}}),
	)
}
