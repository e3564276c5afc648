package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Restore is where a sandbox's state is read from. gVisor opens the files at once, so they can go when Create returns.
type Restore struct {
	// Memory is empty for a sandbox that boots anew.
	Memory string
	// Disks are checkpoints of file systems.
	Disks []string
}

// ErrMayRun is the refusal to checkpoint a sandbox that only the host's freezer holds still.
var ErrMayRun = errors.New("gVisor did not pause before it was frozen, so it cannot be read without letting it run")

func (r *Runtime) runsc(ctx context.Context, name Name, args ...string) *exec.Cmd {
	root := filepath.Join(r.runscRoot(), r.layout.Namespace(name.TenantID))
	return exec.CommandContext(ctx, r.launcherPath(name.ID), slices.Concat([]string{"--root", root}, args, []string{name.ID})...)
}

// Checkpoint pauses a sandbox, and writes each of the parts to a directory of that name in dir. It stays paused.
//
// It calls runsc itself, since containerd has no way to keep the files apart from the memory.
// Apart, they can be read, and can outlast this version of gVisor.
func (r *Runtime) Checkpoint(ctx context.Context, box *Sandbox, spec Spec, dir string, parts []string) error {
	if box.cgroup.Frozen() && !box.paused {
		return ErrMayRun
	} else if err := box.SetState(ctx, Paused); err != nil {
		return err
	}
	written := filepath.Join(dir, wire.PartMemory)
	args, flag := []string{"fscheckpoint", "--leave-running", "--image-path", written}, "--path"
	if slices.Contains(parts, wire.PartMemory) {
		args[0], flag = "checkpoint", "--fs-checkpoint-paths"
	}
	apart := slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == wire.PartMemory })
	for _, part := range apart {
		for _, path := range spec.pathsOf(part) {
			args = append(args, flag, part+"/="+path)
		}
	}
	if err := os.MkdirAll(written, 0o700); err != nil {
		return err
	} else if output, err := r.runsc(ctx, box.Name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.1000s", err, strings.TrimSpace(string(output)))
	}
	var err error
	for _, part := range apart {
		err = cmp.Or(err, os.Rename(filepath.Join(written, part), filepath.Join(dir, part)))
	}
	return err
}

func (s Spec) pathsOf(part string) []string {
	for _, volume := range s.Volumes {
		if volume.ID == part {
			return []string{volume.Path}
		}
	}
	paths, _ := s.disks()
	return paths
}

// CPUFeatures are those that gVisor offers a sandbox here.
func (r *Runtime) CPUFeatures(ctx context.Context) ([]string, error) {
	listed, err := exec.CommandContext(ctx, r.layout.Runtime.Runsc(), "cpu-features").Output()
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(listed)), ",")), err
}
