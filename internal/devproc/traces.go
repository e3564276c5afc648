package devproc

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// Traces lists whatever on this machine belongs to a worker's sandboxes whose
// IDs begin with prefix: processes, mounts, namespaces, cgroups and files.
func Traces(layout host.Layout, prefix string) (found []string) {
	instance := filepath.Base(layout.Run)
	belongs := func(text string) bool { return strings.Contains(text, prefix) && strings.Contains(text, instance) }
	processes, _ := filepath.Glob("/proc/[0-9]*")
	own := map[string]string{}
	var shared []string
	for _, process := range processes {
		line, _ := os.ReadFile(process + "/cmdline")
		cgroups, _ := os.ReadFile(process + "/cgroup")
		if belongs(string(line)) || belongs(string(cgroups)) {
			// Where it waits and all of its arguments tell a stuck process from a slow one.
			waiting, _ := os.ReadFile(process + "/wchan")
			own[process] = fmt.Sprintf("process %s in %s: %q", process, waiting, line)
		} else if strings.Contains(string(line), instance) {
			shared = append(shared, fmt.Sprint("/proc/", host.ParentOf(process)))
		}
	}
	// A shim keeps its first sandbox's name while it serves others.
	for _, shim := range shared {
		delete(own, shim)
	}
	found = slices.Sorted(maps.Values(own))
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if belongs(line) {
			found = append(found, "mount "+strings.Fields(line)[4])
		}
	}
	for _, pattern := range []string{"/sys/fs/cgroup/*/%s/%s*", "/sys/fs/cgroup/%s/%s*"} {
		cgroups, _ := filepath.Glob(fmt.Sprintf(pattern, layout.Name, prefix))
		found = append(found, cgroups...)
	}
	for _, dir := range []string{layout.Run, layout.Data} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			named := strings.HasPrefix(filepath.Base(path), prefix)
			if named {
				found = append(found, path)
			}
			// The last two hold images: walking those would take longer than callers wait.
			if entry != nil && entry.IsDir() && (named || entry.Name() == "layers" || entry.Name() == "rootfs") {
				return filepath.SkipDir
			}
			return nil
		})
	}
	return found
}
