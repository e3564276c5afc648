package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Cgroups is a machine's cgroup hierarchy.
type Cgroups struct {
	Root string
	// Unified is true for cgroup v2. A hybrid machine has its controllers on v1.
	Unified bool
}

// DetectCgroups looks at the running kernel.
func DetectCgroups() (Cgroups, error) {
	const root = "/sys/fs/cgroup"
	var stat unix.Statfs_t
	if err := unix.Statfs(root, &stat); err != nil {
		return Cgroups{}, fmt.Errorf("%s: %w", root, err)
	}
	return Cgroups{Root: root, Unified: stat.Type == unix.CGROUP2_SUPER_MAGIC}, nil
}

// Has reports whether a controller can be used.
func (c Cgroups) Has(controller string) bool {
	if !c.Unified {
		return unix.Access(filepath.Join(c.Root, controller, "cgroup.procs"), unix.F_OK) == nil
	}
	listed, _ := os.ReadFile(filepath.Join(c.Root, "cgroup.controllers"))
	return slices.Contains(strings.Fields(string(listed)), controller)
}

// RootIsOccupied reports whether processes at the top keep its controllers from
// the groups below. Only the real root of v2 may have both, not a container's.
func (c Cgroups) RootIsOccupied() bool {
	// The real root is the one group without this file.
	return c.Unified && unix.Access(filepath.Join(c.Root, "cgroup.type"), unix.F_OK) == nil && c.Group("/").Populated()
}

// Group returns the cgroup at path, which need not exist.
func (c Cgroups) Group(path string) Cgroup { return Cgroup{c, path} }

// Cgroup is one group, on either version.
type Cgroup struct {
	hierarchy Cgroups
	Path      string
}

// file returns the path of a control file, given its names on v1 and v2.
func (c Cgroup) file(v1, v2 string) string {
	if c.hierarchy.Unified {
		return filepath.Join(c.hierarchy.Root, c.Path, v2)
	}
	controller, _, _ := strings.Cut(v1, ".")
	return filepath.Join(c.hierarchy.Root, controller, c.Path, v1)
}

// CreateAsParent makes a group that sandboxes will share. On v2, runsc takes a
// parent that it had to make for its own, and then spends five seconds failing
// to remove it from under the other sandboxes. On v1 it leaves parents alone.
func (c Cgroup) CreateAsParent() error {
	if !c.hierarchy.Unified {
		return nil
	}
	return os.MkdirAll(filepath.Join(c.hierarchy.Root, c.Path), 0o755)
}

// CgroupLimits are the limits that the kernel enforces. No limit reads as -1.
type CgroupLimits struct {
	MilliCPUs, MemoryBytes, PIDs int64
}

// Limits reads the limits back from the kernel.
func (c Cgroup) Limits() (CgroupLimits, error) {
	cpu, errCPU := readNumbers(c.file("cpu.cfs_quota_us", "cpu.max"))
	period, errPeriod := readNumbers(c.file("cpu.cfs_period_us", "cpu.max"))
	memory, errMemory := readNumbers(c.file("memory.limit_in_bytes", "memory.max"))
	pids, errPIDs := readNumbers(c.file("pids.max", "pids.max"))
	if err := errors.Join(errCPU, errPeriod, errMemory, errPIDs); err != nil {
		return CgroupLimits{}, err
	}
	limits := CgroupLimits{MilliCPUs: -1, MemoryBytes: memory[0], PIDs: pids[0]}
	if cpu[0] > 0 {
		limits.MilliCPUs = cpu[0] * 1000 / period[len(period)-1]
	}
	return limits, nil
}

// RaiseMemory sets a higher memory limit, and allows no swap on top of it.
func (c Cgroup) RaiseMemory(bytes int64) error {
	// On v1 the swap file counts both, and may never be below the memory limit.
	swap := bytes
	if c.hierarchy.Unified {
		swap = 0
	}
	err := writeValue(c.file("memory.memsw.limit_in_bytes", "memory.swap.max"), swap)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // absent where swap is not accounted
		return err
	}
	return writeValue(c.file("memory.limit_in_bytes", "memory.max"), bytes)
}

// PinnedMemory is the memory in use that the kernel cannot take back: all but
// the page cache.
func (c Cgroup) PinnedMemory() (int64, error) {
	if c.hierarchy.Unified {
		return sumKeys(c.file("", "memory.stat"), "anon", "shmem")
	}
	return sumKeys(c.file("memory.stat", ""), "total_rss", "total_shmem")
}

// CPUTime is how much the group has used.
func (c Cgroup) CPUTime() (time.Duration, error) {
	if c.hierarchy.Unified {
		micros, err := sumKeys(c.file("", "cpu.stat"), "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := readNumbers(c.file("cpuacct.usage", ""))
	return time.Duration(append(nanos, 0)[0]), err
}

// HitMemoryLimit reports whether the kernel has killed a process in the group.
func (c Cgroup) HitMemoryLimit() bool {
	kills, _ := sumKeys(c.file("memory.oom_control", "memory.events"), "oom_kill")
	return kills > 0
}

// HitPIDLimit reports whether the kernel has refused the group a process.
func (c Cgroup) HitPIDLimit() bool {
	refusals, _ := sumKeys(c.file("pids.events", "pids.events"), "max")
	return refusals > 0
}

// Members returns the IDs of the group's processes.
func (c Cgroup) Members() []int64 {
	pids, _ := readNumbers(filepath.Join(filepath.Dir(c.file("pids.max", "pids.max")), "cgroup.procs"))
	return pids
}

// Populated reports whether the group holds a process.
func (c Cgroup) Populated() bool { return len(c.Members()) > 0 }

// Kill sends SIGKILL to every process in the group. Frozen ones die without running again.
func (c Cgroup) Kill() {
	for _, pid := range c.Members() {
		if pid > 0 { // one in another PID namespace reads as 0
			_ = unix.Kill(int(pid), unix.SIGKILL)
		}
	}
	_ = c.SetFrozen(context.Background(), false)
}

// Remove deletes the group from every hierarchy. It fails while a process is left.
func (c Cgroup) Remove() error {
	dirs := []string{filepath.Join(c.hierarchy.Root, c.Path)}
	if !c.hierarchy.Unified {
		dirs, _ = filepath.Glob(filepath.Join(c.hierarchy.Root, "*", c.Path))
	}
	var failures error
	for _, dir := range dirs {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, fmt.Errorf("remove cgroup %s: %w", dir, err))
		}
	}
	return failures
}

func readNumbers(path string) ([]int64, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var numbers []int64
	for field := range strings.FieldsSeq(strings.ReplaceAll(string(content), "max", "-1")) {
		number, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		numbers = append(numbers, number)
	}
	if len(numbers) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return numbers, nil
}

func writeValue(path string, value any) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}

// sumKeys adds up some values of a file of "key value" lines.
func sumKeys(path string, keys ...string) (int64, error) {
	content, err := os.ReadFile(path)
	var sum int64
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if slices.Contains(keys, key) {
			number, _ := strconv.ParseInt(value, 10, 64)
			sum += number
		}
	}
	return sum, err
}
