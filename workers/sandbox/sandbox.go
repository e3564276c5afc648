package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// Sandbox is a running gVisor instance.
type Sandbox struct {
	Name
	// Agent calls the guest agent, whose answers are hostile input.
	Agent *wire.Client

	limits    wire.Limits
	namespace string
	cgroup    host.Cgroup
	task      client.Task
	// paused is set while gVisor is known to run nothing.
	paused bool
}

func (r *Runtime) handle(name Name, limits wire.Limits) *Sandbox {
	return &Sandbox{
		Name: name, Agent: wire.NewClient(r.network(name.ID).dialAgent),
		limits: limits, namespace: r.layout.Namespace(name.TenantID), cgroup: r.cgroup(name.ID),
	}
}

// Adopt returns a sandbox that an earlier worker process created.
func (r *Runtime) Adopt(ctx context.Context, name Name, limits wire.Limits) (*Sandbox, error) {
	r.adopted.Store(name.ID, nil)
	s := r.handle(name, limits)
	ctx = r.inNamespace(ctx, name)
	// gVisor must answer to be traced again. One that was frozen stays paused.
	if err := s.cgroup.SetFrozen(ctx, false); err != nil {
		return nil, err
	}
	container, err := r.client.LoadContainer(ctx, name.ID)
	if err != nil {
		return nil, err
	}
	if s.task, err = container.Task(ctx, nil); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkHostLimits(), r.retrace(ctx, name)); err != nil {
		return nil, err
	}
	return s, nil
}

// CheckIdle fails unless a sandbox that has been left alone since Create is still as that left it.
func (s *Sandbox) CheckIdle() error {
	if !s.cgroup.Populated() || s.cgroup.Frozen() {
		return errors.New("the sandbox has died, or been frozen")
	}
	return s.checkHostLimits()
}

func (s *Sandbox) checkHostLimits() error {
	got, err := s.cgroup.Limits()
	if want := hostLimits(s.limits); err == nil && got != want {
		err = fmt.Errorf("the cgroup holds %+v, not %+v", got, want)
	}
	return err
}

// Wait returns why the sandbox died, or false if ctx ends first.
func (s *Sandbox) Wait(ctx context.Context) (wire.End, bool) {
	ctx = namespaces.WithNamespace(ctx, s.namespace)
	for {
		var exit client.ExitStatus
		exited, err := s.task.Wait(ctx)
		if err == nil {
			exit = <-exited
			err = exit.Error()
		}
		if ctx.Err() != nil {
			return wire.End{}, false
		}
		// While containerd is away, the wait fails but the sandbox lives on.
		if err == nil || errdefs.IsNotFound(err) || !s.cgroup.Populated() {
			return s.explainDeath(exit.ExitCode()), true
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (s *Sandbox) explainDeath(status uint32) wire.End {
	const killed = 128 + 9
	switch {
	case s.cgroup.HitMemoryLimit():
		return wire.End{Reason: wire.EndOutOfMemory, Detail: fmt.Sprintf(
			"the sandbox went past its %d MiB, and killing one process could not save it", s.limits.MemoryMiB)}
	case s.cgroup.HitPIDLimit():
		return wire.End{Reason: wire.EndCrashed, Detail: "the sandbox reached the host's limit on processes"}
	case status == killed:
		return wire.End{Reason: wire.EndKilled, Detail: "the sandbox was killed by a signal"}
	default:
		return wire.End{Reason: wire.EndCrashed, Detail: fmt.Sprintf("the sandbox stopped with status %d", status)}
	}
}
