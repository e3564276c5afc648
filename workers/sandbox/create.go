package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
)

// stepGrace lets the step in progress finish after a create is cancelled. A
// step that ran to its end is cheaper to undo than one that was cut short.
const stepGrace = 2 * time.Second

var stepTimes = telemetry.Timer("worker_start_step_seconds", "How long each step of starting a sandbox took.", "kind", "step")

// TimeStep counts a step of a start that has just ended.
func TimeStep(restoring bool, name string, began time.Time) {
	stepTimes.WithLabelValues(map[bool]string{false: "boot", true: "restore"}[restoring], name).Observe(time.Since(began).Seconds())
}

type step struct {
	name string
	run  func(context.Context) error
}

// atOnce makes one step of two that share nothing. It returns when both have.
func atOnce(first, second func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		other := make(chan error)
		go func() { other <- first(ctx) }()
		return errors.Join(second(ctx), <-other)
	}
}

type creation struct {
	*Sandbox
	runtime   *Runtime
	spec      Spec
	container client.Container
	// settle, once the container is being created, must hear whether its task was.
	settle func(created bool)
	// ready hears from the agent of a sandbox that boots.
	ready *net.UDPConn
}

// Create starts a sandbox and returns once its agent answers and every limit has
// been read back. Whether or not it succeeds, the caller must call Destroy.
func (r *Runtime) Create(ctx context.Context, spec Spec) (*Sandbox, error) {
	r.creating.RLock()
	defer r.creating.RUnlock()
	stepCtx, abort := context.WithCancel(r.inNamespace(context.WithoutCancel(ctx), spec.Name))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stepGrace, abort) })()

	c := creation{Sandbox: r.handle(spec.Name, spec.Limits), runtime: r, spec: spec}
	defer c.finish()
	headroom, start := step{"add the memory headroom", c.addHeadroom}, step{"start the task", c.startTask}
	boot := []step{headroom, start, {"read the guest's limits back", c.checkGuestLimits}}
	// There is no cgroup before a restore, and the workload runs at once. It could keep the agent
	// from answering, so that is not asked: its memory holds the limits that were checked before.
	if spec.Restore.Memory != "" {
		boot = []step{{"wait for the gateway", spec.AwaitGateway}, start, headroom}
	}
	for _, step := range slices.Concat([]step{
		{"check the user and the writable paths", c.checkPaths},
		{"write the launcher", c.writeLauncher},
		{"add the tenant's root certificate", c.writeTrust},
		{"make room for the volumes", c.makeVolumes},
		{"create the namespace and the container", atOnce(c.createNamespace, c.createContainer)},
		// A runtime joins the namespace when it creates a task, but looks in it only when it starts one.
		{"create the network and the task", atOnce(c.createNetwork, c.createTask)},
	}, boot, []step{
		// Last, because runsc lifts the CPU limit while the sandbox boots.
		{"read the host's limits back", func(context.Context) error { return c.checkHostLimits() }},
	}) {
		if spec.OnStep != nil {
			spec.OnStep(step.name)
		}
		began, err := time.Now(), ctx.Err()
		if err == nil {
			err = step.run(stepCtx)
			TimeStep(spec.Restore.Memory != "", step.name, began)
		}
		if err != nil {
			c.Agent.Close()
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return c.Sandbox, nil
}

func (c *creation) finish() {
	c.settleShim(false)
	if c.ready != nil {
		_ = c.ready.Close()
	}
}

func (c *creation) checkPaths(ctx context.Context) error {
	if c.spec.Image.User.Uid == 0 && !c.spec.Root {
		return images.UnsuitableError("user: that account is root, which needs sandbox.root")
	}
	return c.spec.Image.RequireDirectories(ctx, c.spec.Writable)
}

func (r *Runtime) launcherPath(id string) string { return filepath.Join(r.dir(id), "runsc") }

func (c *creation) writeLauncher(context.Context) error {
	if err := os.Mkdir(c.runtime.dir(c.ID), 0o700); err != nil {
		return err
	}
	return cmp.Or(os.WriteFile(c.runtime.launcherPath(c.ID), []byte(c.runtime.launcher(c.spec)), 0o700), c.runtime.writeTraceConfig(c.ID))
}

func (c *creation) createNamespace(context.Context) error { return c.runtime.network(c.ID).create() }

func (c *creation) createNetwork(context.Context) error {
	network := c.runtime.network(c.ID)
	err := network.link()
	if err == nil && c.spec.Restore.Memory == "" {
		c.ready, err = network.listenForAgent()
	}
	if err == nil && c.spec.OnNetwork != nil {
		c.spec.OnNetwork()
	}
	return err
}

func (c *creation) createContainer(ctx context.Context) (err error) {
	// The stock shim, because gVisor's own cannot checkpoint.
	shim := &options.Options{BinaryName: c.runtime.launcherPath(c.ID), Root: c.runtime.runscRoot()}
	spec := c.runtime.ociSpec(c.spec)
	if c.runtime.ShareShims {
		var group string
		group, c.settle = c.runtime.shims.join(c.Name)
		spec.Annotations[shimAnnotation] = group
	}
	// The client would take a lease and drop it, with four synced writes, to protect content that we do not keep there.
	ctx = leases.WithLease(ctx, "unused")
	c.container, err = c.runtime.client.NewContainer(ctx, c.ID, client.WithRuntime("io.containerd.runc.v2", shim), client.WithSpec(spec))
	return err
}

func (c *creation) settleShim(created bool) {
	if c.settle != nil {
		c.settle(created)
		c.settle = nil
	}
}

func (c *creation) createTask(ctx context.Context) (err error) {
	options := []client.NewTaskOpts{client.WithRootFS(c.rootMounts())}
	if c.spec.Restore.Memory != "" {
		options = append(options, client.WithRestoreImagePath(c.spec.Restore.Memory))
	}
	c.task, err = c.container.NewTask(ctx, cio.NullIO, options...)
	c.settleShim(err == nil)
	return err
}

func (c *creation) addHeadroom(context.Context) error {
	return c.cgroup.RaiseMemory(hostLimits(c.limits).MemoryBytes)
}

func (c *creation) startTask(ctx context.Context) error { return c.task.Start(ctx) }
