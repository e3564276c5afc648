package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
)

// Destroy removes all that exists of a sandbox. It can be called again after a
// failure, and for a sandbox that was never finished.
func (r *Runtime) Destroy(ctx context.Context, name Name) error {
	ctx, cancel := context.WithTimeout(r.inNamespace(ctx, name), 30*time.Second)
	defer cancel()
	// The workload stops here, even if it is frozen or containerd is away.
	cgroup := r.cgroup(name.ID)
	cgroup.Kill()

	container, err := r.client.LoadContainer(ctx, name.ID)
	if err == nil {
		if err := deleteTask(ctx, container); err != nil {
			r.removeStrays(ctx, name)
		}
		err = container.Delete(ctx)
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("delete the container: %w", err)
	}
	for cgroup.Remove() != nil && ctx.Err() == nil {
		cgroup.Kill()
		time.Sleep(5 * time.Millisecond)
	}
	if err := errors.Join(cgroup.Remove(), r.network(name.ID).remove()); err != nil {
		return err
	}
	// containerd removes this only later, and never if it is stopped first.
	work := filepath.Join(r.layout.Data, "containerd", "io.containerd.runtime.v2.task", r.layout.Namespace(name.TenantID), name.ID)
	// A create that was cut short leaves these two.
	lock := filepath.Join(r.runscRoot(), r.layout.Namespace(name.TenantID), name.ID+"_sandbox:"+name.ID+".lock")
	return errors.Join(os.RemoveAll(work), os.RemoveAll(lock), os.RemoveAll(r.TraceSocket(name.ID)), os.RemoveAll(r.dir(name.ID)))
}

func deleteTask(ctx context.Context, container client.Container) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	task, err := container.Task(ctx, nil)
	if err != nil {
		return err
	}
	exited, err := task.Wait(ctx)
	if err != nil {
		return err
	}
	<-exited
	_, err = task.Delete(ctx)
	return err
}

// removeStrays deals with what containerd does not know of or cannot end: the
// shim and runsc of a create that was cut short.
func (r *Runtime) removeStrays(ctx context.Context, name Name) {
	namespace := r.layout.Namespace(name.TenantID)
	root := filepath.Join(r.runscRoot(), namespace)
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range lines {
		line, _ := os.ReadFile(path)
		args := strings.Split(string(line), "\x00")
		// The shim is told the namespace, and runsc the root.
		if slices.Contains(args, name.ID) && (slices.Contains(args, namespace) || slices.Contains(args, root)) && ownedByRoot(path) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	_ = r.runsc(ctx, name, "delete", "--force").Run()
}

func ownedByRoot(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Uid == 0
}
