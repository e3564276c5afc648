package guest

import (
	"net/http"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// smallestVictim spares processes whose death would free too little to help.
const smallestVictim = 32 << 20

// relieveMemory kills the largest process. gVisor has no OOM killer of its own,
// and the host's would take the whole sandbox.
func (a *agent) relieveMemory(w *wire.Response, _ *http.Request) error {
	tasks := liveTasks()
	var victim task
	for _, task := range tasks {
		if task.residentBytes > victim.residentBytes {
			victim = task
		}
	}
	if victim.residentBytes < smallestVictim {
		return w.JSON(wire.Relief{})
	}
	// Stopping it first ends the growth while its command is looked for.
	_ = unix.Kill(victim.pid, unix.SIGSTOP)
	for _, p := range a.processes.all() {
		if !p.finished() && slices.Contains(p.tree.members(tasks), victim.pid) {
			p.oomKilled.Store(true)
		}
	}
	return w.JSON(wire.Relief{Killed: unix.Kill(victim.pid, unix.SIGKILL) == nil})
}
