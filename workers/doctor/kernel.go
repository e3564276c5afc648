package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

var neededCapabilities = []struct {
	name string
	bit  int
}{
	{"CAP_CHOWN", unix.CAP_CHOWN}, {"CAP_DAC_OVERRIDE", unix.CAP_DAC_OVERRIDE}, {"CAP_KILL", unix.CAP_KILL},
	{"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}, {"CAP_NET_RAW", unix.CAP_NET_RAW}, {"CAP_SETGID", unix.CAP_SETGID},
	{"CAP_SETUID", unix.CAP_SETUID}, {"CAP_SYS_ADMIN", unix.CAP_SYS_ADMIN}, {"CAP_SYS_CHROOT", unix.CAP_SYS_CHROOT},
	{"CAP_SYS_PTRACE", unix.CAP_SYS_PTRACE},
}

func checkPrivileges(context.Context) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("a worker must run as root")
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return "", err
	}
	var missing []string
	for _, capability := range neededCapabilities {
		if held[0].Effective&(1<<capability.bit) == 0 {
			missing = append(missing, capability.name)
		}
	}
	if len(missing) > 0 {
		return "", errors.New("root here lacks " + strings.Join(missing, ", "))
	}
	return "root", nil
}

func checkKernel(context.Context) (string, error) {
	release := readSetting("kernel/osrelease")
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	switch {
	case runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64":
		return "", errors.New("gVisor does not run on " + runtime.GOARCH)
	case major < 5 || (major == 5 && minor < 6):
		return "", fmt.Errorf("version %s is too old", release)
	case !strings.Contains(readSetting("kernel/seccomp/actions_avail"), "trap"):
		return "", errors.New("there are no seccomp filters")
	default:
		return "Linux " + release + " with seccomp", nil
	}
}

func readSetting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}

func checkNamespaces(context.Context) (string, error) {
	kinds := []string{"ipc", "mnt", "net", "pid", "user", "uts"}
	for _, kind := range kinds {
		if limit := readSetting("user/max_" + kind + "_namespaces"); limit == "" || limit == "0" {
			return "", fmt.Errorf("%s namespaces are not available", kind)
		}
	}
	return strings.Join(kinds, ", "), nil
}

// gVisor attaches to its own stub processes when it starts them.
func checkPtrace(context.Context) (string, error) {
	if readSetting("kernel/yama/ptrace_scope") == "3" {
		return "", errors.New("ptrace is switched off")
	}
	return "allowed", nil
}

func checkNetwork(context.Context) (string, error) {
	return "veth and policy routing", sandbox.TryNetwork()
}

func checkCgroups(context.Context) (string, error) {
	cgroups, err := host.DetectCgroups()
	if err != nil {
		return "", err
	}
	version, top := "v1", filepath.Join(cgroups.Root, "memory")
	controllers := []string{"cpu", "memory", "pids"}
	if cgroups.Unified {
		// runsc insists on these two, though no limit of ours uses them.
		version, top, controllers = "v2", cgroups.Root, append(controllers, "cpuset", "io")
	} else {
		controllers = append(controllers, "freezer") // which v2 has built in
	}
	for _, controller := range controllers {
		if !cgroups.Has(controller) {
			return "", fmt.Errorf("cgroup %s has no %s controller", version, controller)
		}
	}
	if errors.Is(unix.Access(top, unix.W_OK), unix.EROFS) {
		return "", errors.New(top + " is read-only")
	}
	if cgroups.RootIsOccupied() {
		return "", errors.New("this container's top cgroup holds processes, so no group below it can have limits")
	}
	return version + " with cpu, memory and pids", nil
}
