package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// removeStrays deals with what containerd does not know of or cannot end: the shim and runsc of a
// create that was cut short. A shim is named after its first sandbox, and is spared while it has others.
func (r *Runtime) removeStrays(ctx context.Context, name Name) {
	namespace := r.layout.Namespace(name.TenantID)
	root := filepath.Join(r.runscRoot(), namespace)
	var strays []int
	parentsOfOthers := map[int]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		line, _ := os.ReadFile(process + "/cmdline")
		args := strings.Split(string(line), "\x00")
		// The shim is told the namespace, and runsc the root.
		if slices.Contains(args, name.ID) && (slices.Contains(args, namespace) || slices.Contains(args, root)) && ownedByRoot(process) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			strays = append(strays, pid)
		} else if strings.Contains(string(line), root) && !slices.Contains(args, name.ID) {
			parentsOfOthers[host.ParentOf(process)] = true
		}
	}
	for _, pid := range strays {
		if !parentsOfOthers[pid] {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	_ = r.runsc(ctx, name, "delete", "--force").Run()
}

func ownedByRoot(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Uid == 0
}
