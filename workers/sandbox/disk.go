package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// DiskUsed is how much of the host's disk a sandbox's writes take up. gVisor keeps
// them in files that have no name, so they are found through its descriptors.
func (r *Runtime) DiskUsed(id string) (bytes int64) {
	seen := map[uint64]bool{}
	for _, pid := range r.cgroup(id).Members() {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			var stat unix.Stat_t
			if target, _ := os.Readlink(descriptor); strings.Contains(target, "filestore") &&
				unix.Stat(descriptor, &stat) == nil && !seen[stat.Ino] {
				seen[stat.Ino] = true
				bytes += stat.Blocks * 512
			}
		}
	}
	return bytes
}
