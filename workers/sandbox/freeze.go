package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
)

// State is how far a sandbox is stopped.
type State string

// Paused is gVisor's own doing. Frozen is also the host kernel's, so it needs nothing of the sandbox.
const (
	Running State = "running"
	Paused  State = "paused"
	Frozen  State = "frozen"
)

// pauseGrace is how long gVisor has to pause before it is frozen as it is. It
// wakes more surely from a pause, since it takes a thread that stands still for stuck.
const pauseGrace = 2 * time.Second

// SetState stops or resumes everything in the sandbox.
func (s *Sandbox) SetState(ctx context.Context, state State) error {
	if state == Frozen {
		grace, cancel := context.WithTimeout(ctx, pauseGrace)
		defer cancel()
		_ = s.setPaused(grace, true)
		return s.cgroup.SetFrozen(ctx, true)
	}
	if err := s.cgroup.SetFrozen(ctx, false); err != nil {
		return err
	}
	return s.setPaused(ctx, state == Paused)
}

func (s *Sandbox) setPaused(ctx context.Context, paused bool) (err error) {
	defer func() { s.paused = paused && err == nil }()
	ctx = namespaces.WithNamespace(ctx, s.namespace)
	status, err := s.task.Status(ctx)
	switch {
	case err != nil:
		return err
	case status.Status == client.Pausing:
		return fmt.Errorf("the sandbox is still %s", status.Status)
	case paused && status.Status == client.Running:
		return s.task.Pause(ctx)
	case !paused && status.Status == client.Paused:
		return s.task.Resume(ctx)
	}
	return nil
}
