// Package trace turns gVisor's trace points into records. The points are in
// gVisor's kernel, where the workload cannot switch them off. What arrives is
// still treated as hostile: it is bounded in size and in rate.
package trace

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// calls are traced by number, with their arguments as numbers.
var calls = map[uint64]call{
	unix.SYS_SETUID:    {"setuid", 1, wire.RecordPrivilege, -1},
	unix.SYS_SETGID:    {"setgid", 1, wire.RecordPrivilege, -1},
	unix.SYS_SETREUID:  {"setreuid", 2, wire.RecordPrivilege, -1},
	unix.SYS_SETREGID:  {"setregid", 2, wire.RecordPrivilege, -1},
	unix.SYS_SETRESUID: {"setresuid", 3, wire.RecordPrivilege, -1},
	unix.SYS_SETRESGID: {"setresgid", 3, wire.RecordPrivilege, -1},

	unix.SYS_CAPSET:       {"capset", 0, wire.RecordSyscall, -1},
	unix.SYS_UNSHARE:      {"unshare", 1, wire.RecordSyscall, -1},
	unix.SYS_CHROOT:       {"chroot", 0, wire.RecordSyscall, -1},
	unix.SYS_MOUNT:        {"mount", 0, wire.RecordSyscall, -1},
	unix.SYS_UMOUNT2:      {"umount2", 0, wire.RecordSyscall, -1},
	unix.SYS_PIVOT_ROOT:   {"pivot_root", 0, wire.RecordSyscall, -1},
	unix.SYS_SETNS:        {"setns", 2, wire.RecordSyscall, -1},
	unix.SYS_INIT_MODULE:  {"init_module", 0, wire.RecordSyscall, -1},
	unix.SYS_FINIT_MODULE: {"finit_module", 0, wire.RecordSyscall, -1},
	unix.SYS_KEXEC_LOAD:   {"kexec_load", 0, wire.RecordSyscall, -1},

	unix.SYS_KILL:              {"kill", 2, wire.RecordSyscall, 0},
	unix.SYS_PTRACE:            {"ptrace", 2, wire.RecordSyscall, 1},
	unix.SYS_PROCESS_VM_READV:  {"process_vm_readv", 1, wire.RecordSyscall, 0},
	unix.SYS_PROCESS_VM_WRITEV: {"process_vm_writev", 1, wire.RecordSyscall, 0},
}

type call struct {
	name string
	args int
	kind string
	// target is the argument that holds a process ID, or -1. Such a call is
	// recorded only if it is aimed at the guest agent.
	target int
}

// ParentField is the newest of what the trace needs from runsc.
const ParentField = "parent_thread_group_id"

// Session is runsc's configuration for a trace to the sink at socket.
//
// gVisor drops, without counting it, a point that holds text which is not UTF-8.
// So no point asks for text that it can do without, and each execve is traced
// three more times: see tracker.attempt.
func Session(socket string) map[string]any {
	var points []map[string]any
	add := func(name string, withCwd bool, optional ...string) {
		context := []string{"thread_id", "group_id", ParentField, "credentials"}
		if withCwd {
			context = append(context, "cwd")
		}
		points = append(points, map[string]any{"name": name, "context_fields": context, "optional_fields": optional})
	}
	byNumber := func(number uint64) { add(fmt.Sprintf("syscall/sysno/%d/exit", number), false) }
	add("sentry/execve", true, "binary_info")
	add("syscall/connect/exit", false)
	for name, number := range map[string]uint64{"execve": unix.SYS_EXECVE, "execveat": unix.SYS_EXECVEAT} {
		add("syscall/"+name+"/enter", true, "envv")
		add("syscall/"+name+"/exit", false)
		byNumber(number)
	}
	for number := range calls {
		byNumber(number)
	}
	// A sandbox that outruns the sink is slowed, for up to a tenth of a second a point, before any is dropped.
	sink := map[string]any{"endpoint": socket, "retries": 16, "backoff": "100us", "backoff_max": "10ms"}
	return map[string]any{"name": "Default", "points": points, "sinks": []any{map[string]any{"name": "remote", "config": sink}}}
}
