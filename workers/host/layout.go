// Package host knows where a worker keeps things on its machine, and reads and
// writes that machine's cgroups and mounts.
package host

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// RunRoot holds one directory for each worker on the machine.
const RunRoot = "/run/bulkhead"

// Layout names one worker's places. Workers with different data directories
// share none of them.
type Layout struct {
	// Name is the worker's top-level cgroup and its own containerd namespace.
	Name string
	// Data outlasts a reboot. Run does not, and is short enough for sockets.
	Data, Run string
	Runtime   Runtime
}

// NewLayout returns the layout for an absolute data directory.
func NewLayout(dataDir string, runtime Runtime) Layout {
	instance := fmt.Sprintf("%.5x", sha256.Sum256([]byte(dataDir)))
	return Layout{Name: "bulkhead-" + instance, Data: dataDir, Run: filepath.Join(RunRoot, instance), Runtime: runtime}
}

// Namespace is a tenant's containerd namespace.
func (l Layout) Namespace(tenantID string) string { return l.Name + "-" + tenantID }

// TenantOf is the inverse of Namespace.
func (l Layout) TenantOf(namespace string) (tenantID string, ok bool) {
	return strings.CutPrefix(namespace, l.Name+"-")
}

// Runtime is the directory that `make build` fills.
type Runtime string

// FindRuntime returns the configured directory, or the one beside the program.
func FindRuntime(configured string) (Runtime, error) {
	if configured != "" {
		dir, err := filepath.Abs(configured)
		return Runtime(dir), err
	}
	program, err := os.Executable()
	return Runtime(filepath.Join(filepath.Dir(program), "runtime")), err
}

// Guest is the path of the guest agent.
func (r Runtime) Guest() string { return filepath.Join(string(r), "bulkhead-guest") }

// Shim is the path of containerd's shim.
func (r Runtime) Shim() string { return filepath.Join(string(r), "containerd-shim-runc-v2") }

// BaseImage is the path of the base template's OCI archive.
func (r Runtime) BaseImage() string { return filepath.Join(string(r), "base.oci.tar") }

// Runsc is the real path of gVisor, which looks for its companions beside itself.
func (r Runtime) Runsc() string {
	link := filepath.Join(string(r), "runsc")
	if target, err := filepath.EvalSymlinks(link); err == nil {
		return target
	}
	return link
}

// RunscVersion prefers the note that our own build leaves, since that build does
// not know its version.
func RunscVersion(ctx context.Context, path string) string {
	version, err := os.ReadFile(path + ".version")
	if err != nil {
		version, _ = exec.CommandContext(ctx, path, "--version").Output()
	}
	first, _, _ := strings.Cut(string(version), "\n")
	return strings.TrimPrefix(first, "runsc version ")
}
