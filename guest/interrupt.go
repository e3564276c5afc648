package guest

import (
	"time"

	"golang.org/x/sys/unix"
)

// signal reaches the process group, as a terminal's would, and spares what has left it.
func (k *kernel) signal(signal unix.Signal) { _ = unix.Kill(-k.tree.leader, signal) }

// interrupt stops the cell that runs, and keeps the kernel.
func (k *kernel) interrupt() {
	cell := k.running.Load()
	if cell == 0 {
		return
	}
	ifStillRunning := func(after time.Duration, act func()) {
		time.AfterFunc(after, func() {
			if k.running.Load() == cell {
				act()
			}
		})
	}
	switch k.language {
	case "bash":
		k.interruptShell()
		// A command that was just being forked has missed it.
		ifStillRunning(interruptGrace/2, k.interruptShell)
	case "javascript":
		// Node swaps SIGINT's handler as a cell starts and as it first waits. A signal just then kills it, or stops the
		// next cell. So the kernel is asked to send its own, and gets ours only if it is too busy to answer.
		_ = unix.Kill(k.tree.leader, unix.SIGURG)
		ifStillRunning(interruptGrace/4, func() { k.signal(unix.SIGINT) })
	default:
		k.signal(unix.SIGINT)
	}
}

// interruptShell keeps SIGINT from bash itself, which spins for ever if one arrives as it begins to wait for a command.
func (k *kernel) interruptShell() {
	// The group stands still meanwhile, so that none of it forks, or sees another end and goes on.
	k.signal(unix.SIGSTOP)
	defer k.signal(unix.SIGCONT)
	_ = unix.Kill(k.tree.leader, unix.SIGURG)
	for pid := range liveTasks() {
		if group, _ := unix.Getpgid(pid); group == k.tree.leader && pid != group {
			_ = unix.Kill(pid, unix.SIGINT)
		}
	}
}
