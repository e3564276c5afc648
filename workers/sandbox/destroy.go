package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
)

// Destroy removes all that exists of a sandbox. It can be called again after a
// failure, and for a sandbox that was never finished.
func (r *Runtime) Destroy(ctx context.Context, name Name) error {
	ctx, cancel := context.WithTimeout(r.inNamespace(ctx, name), 30*time.Second)
	defer cancel()
	// The workload stops here, even if it is frozen or containerd is away.
	cgroup := r.cgroup(name.ID)
	cgroup.Kill()

	ending, err := r.shims.leave(ctx, name)
	if err != nil {
		return fmt.Errorf("wait for the creates that share its shim: %w", err)
	}
	container, err := r.client.LoadContainer(ctx, name.ID)
	if err == nil {
		if _, adopted := r.adopted.LoadAndDelete(name.ID); deleteTask(ctx, container) != nil || adopted {
			r.removeStrays(ctx, name)
			_ = deleteTask(ctx, container) // a shim that was spared still has it
		}
		err = container.Delete(ctx)
	}
	if ending != "" {
		containerd.RemoveShimSocket(ctx, r.layout, ending)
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
	// A restore that was never started has no process, and so will have no exit.
	if task.Pid() != 0 {
		exited, err := task.Wait(ctx)
		if err != nil {
			return err
		}
		<-exited
	}
	_, err = task.Delete(ctx)
	return err
}
