package sandbox

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
)

const (
	agentPath = wire.AgentPath
	hostname  = "sandbox"

	// memoryHeadroom lies between the memory that the guest is told of and the
	// host's limit. It holds gVisor itself, and buys the time to kill one process
	// before the host kills them all.
	memoryHeadroom = 128 << 20
	cpuPeriod      = 100_000
	openFiles      = 65536
)

// rootCapabilities is enough for sudo and apt. CAP_SYS_ADMIN and CAP_SYS_RESOURCE
// are left out: they would lift the limits on processes, disk and writable paths.
var rootCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// Spec describes a sandbox to create.
type Spec struct {
	Name
	Image  *images.Image
	Limits wire.Limits
	// Root allows root and sudo inside.
	Root bool
	// Writable lists the only directories that can be written. Empty means all.
	Writable []string
	// Trust is a root certificate, in DER, to add to the image's.
	Trust   []byte
	Volumes []wire.Volume
	Restore Restore
	// AwaitGateway is called before memory is restored.
	AwaitGateway func(context.Context) error
	// OnNetwork, if set, is called once Intercept can be.
	OnNetwork func()
	// OnStep, if set, is called before each step of Create.
	OnStep func(step string)
}

// hostLimits are what the sandbox's cgroup must hold once it runs.
func hostLimits(limits wire.Limits) host.CgroupLimits {
	return host.CgroupLimits{
		MilliCPUs:   limits.MilliCPUs,
		MemoryBytes: limits.MemoryMiB<<20 + memoryHeadroom,
		// A guest process costs two on the host, and gVisor can crash at the host's
		// limit, so the guest's must be met well before.
		PIDs: 4*(limits.Processes+wire.ReservedThreads) + 256,
	}
}

// disks lists the file systems that share the disk limit, and the size of each.
func (s Spec) disks() (paths []string, bytesEach int64) {
	paths = s.Writable
	if len(paths) == 0 {
		paths = []string{"/"}
	}
	const pageSize = 4096
	return paths, s.Limits.DiskMiB << 20 / int64(len(paths)) / pageSize * pageSize
}

func (r *Runtime) ociSpec(s Spec) *specs.Spec {
	quota, period := s.Limits.MilliCPUs*cpuPeriod/1000, uint64(cpuPeriod)
	memory, pids := s.Limits.MemoryMiB<<20, hostLimits(s.Limits).PIDs
	spec := &specs.Spec{
		Version:  specs.Version,
		Hostname: hostname,
		Root:     &specs.Root{Path: "rootfs", Readonly: len(s.Writable) > 0},
		Process:  agentProcess(s),
		Mounts:   r.mounts(s),
		Linux: &specs.Linux{
			CgroupsPath: r.cgroup(s.ID).Path,
			Resources: &specs.LinuxResources{
				CPU: &specs.LinuxCPU{Quota: &quota, Period: &period},
				// The guest takes its MemTotal from this; the headroom is added later.
				Memory: &specs.LinuxMemory{Limit: &memory},
				Pids:   &specs.LinuxPids{Limit: &pids},
			},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: r.network(s.ID).inner},
			},
		},
	}
	r.addVolumes(s, spec)
	return spec
}

func agentProcess(s Spec) *specs.Process {
	disks, _ := s.disks()
	for _, volume := range s.Volumes {
		disks = append(slices.Clip(disks), volume.Path)
	}
	process := &specs.Process{
		Args: append([]string{
			agentPath, "-listen", agentAddress.String(), "-worker", gatewayIP.String(),
			"-user", s.Image.Config.User, "-workdir", filepath.Join("/", s.Image.Config.WorkingDir), "--",
		}, disks...),
		Env: []string{"GOMAXPROCS=1"},
		Cwd: "/",
		Rlimits: []specs.POSIXRlimit{
			{Type: "RLIMIT_NPROC", Soft: uint64(s.Limits.Processes), Hard: uint64(s.Limits.Processes + wire.ReservedThreads)},
			{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles},
			{Type: "RLIMIT_CORE"},
		},
		Capabilities: &specs.LinuxCapabilities{},
	}
	if s.Root {
		process.Capabilities = &specs.LinuxCapabilities{
			Bounding: rootCapabilities, Effective: rootCapabilities, Permitted: rootCapabilities,
		}
		return process
	}
	// Nothing in the sandbox is root, not even the agent, and nothing can become it.
	process.NoNewPrivileges = true
	process.User = specs.User{UID: uint32(s.Image.User.Uid), GID: uint32(s.Image.User.Gid)}
	for _, group := range s.Image.User.Sgids {
		process.User.AdditionalGids = append(process.User.AdditionalGids, uint32(group))
	}
	return process
}

func (r *Runtime) mounts(s Spec) []specs.Mount {
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
		// Devices work on a read-only mount, and files could otherwise fill memory here.
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"ro"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts"},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{
			"nosuid", "nodev", "mode=1777", fmt.Sprintf("size=%dm", s.Limits.MemoryMiB/2),
		}},
	}
	for _, path := range s.Writable {
		// The source is the image's own directory, under an overlay that gVisor keeps.
		mounts = append(mounts, specs.Mount{
			Destination: path, Type: "bind", Source: filepath.Join("rootfs", path), Options: []string{"bind", "rw"},
		})
	}
	return mounts
}

// RequiredFlags are the flags that a runsc must know to be used.
var RequiredFlags = []string{"allow-live-tcp-migration", "allow-suid", "file-access-mounts", "overlay2", "pod-init-config", "shared-root", "signal-unkillable-policy", "tar-timestamp-resolution"}

// Flags are what runsc is given for a sandbox.
func (r *Runtime) Flags(s Spec) []string {
	_, size := s.disks()
	return []string{
		fmt.Sprintf("--overlay2=all:dir=%s,size=%d", r.dir(s.ID), size),
		fmt.Sprintf("--allow-suid=%t", s.Root),
		"--file-access-mounts=exclusive",
		"--shared-root=" + r.runscRoot(),
		"--signal-unkillable-policy=linux",
		// A connection out cannot outlast a restore, and is better reset than left to hang.
		"--allow-live-tcp-migration=false",
		"--tar-timestamp-resolution=nanoseconds",
		"--pod-init-config=" + r.traceConfigPath(s.ID),
	}
}

// launcher is the script that the shim runs in place of runsc, since the shim
// has no other way to pass it flags.
func (r *Runtime) launcher(s Spec) string {
	// runsc would not delete a sandbox that was killed while it was paused.
	cases := `trace,*) ;; *,delete) set -- "$@" --force ;;`
	if disks := s.Restore.Disks; disks != nil {
		var flags []string
		for _, dir := range disks {
			flags = append(flags, "--fs-restore-image-path="+dir)
		}
		cases += ` *,create | *,restore) set -- "$@" ` + shellword.Quote(flags...) + " ;;"
	}
	// Those flags must follow the subcommand.
	return "#!/bin/sh\n" + `for word do shift; set -- "$@" "$word"; case $last,$word in ` + cases + " esac; last=$word; done\n" +
		"exec " + shellword.Quote(append([]string{r.layout.Runtime.Runsc()}, r.Flags(s)...)...) + ` "$@"` + "\n"
}
