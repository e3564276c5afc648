package sandbox

import (
	"context"
	"crypto/rand"
	"sync"
)

const (
	// shimAnnotation makes containerd's shim serve every container of a namespace that has the same value.
	shimAnnotation = "io.containerd.runc.v2.group"
	// perShim bounds how many sandboxes end if a shim dies. By itself, one would be a fifth of an idle sandbox's memory.
	perShim = 16
)

// shims has a tenant's sandboxes share shims. A shim exits when its last task is deleted, even
// if another is being created, so a sandbox joins only one that has a task, which then stays for it.
// A restarted worker knows of none, and starts new ones.
type shims struct {
	mu sync.Mutex
	// open is by tenant, and serving by sandbox.
	open, serving map[string]*shim
}

func newShims() *shims { return &shims{open: map[string]*shim{}, serving: map[string]*shim{}} }

type shim struct {
	group string
	// places counts all that have joined, since a shim that was refilled would never end.
	places, tasks, joining int
	// settled is closed when none is joining any more.
	settled chan struct{}
}

// join returns the group for a sandbox's annotation. settle must be told whether its task was created.
func (all *shims) join(name Name) (group string, settle func(created bool)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.open[name.TenantID]
	if s == nil {
		s = &shim{group: rand.Text()}
	}
	if s.joining++; s.joining == 1 {
		s.settled = make(chan struct{})
	}
	if s.places++; s.places == perShim {
		all.shut(name.TenantID, s)
	}
	return s.group, func(created bool) {
		all.mu.Lock()
		defer all.mu.Unlock()
		if s.joining--; s.joining == 0 {
			close(s.settled)
		}
		if !created {
			all.shut(name.TenantID, s) // it may be the shim that failed
			return
		}
		all.serving[name.ID] = s
		if s.tasks++; s.places == 1 && all.open[name.TenantID] == nil {
			all.open[name.TenantID] = s
		}
	}
}

func (all *shims) shut(tenantID string, s *shim) {
	if all.open[tenantID] == s {
		delete(all.open, tenantID)
	}
}

// leave returns once a sandbox's task can be deleted, with its group if it is the last of it.
func (all *shims) leave(ctx context.Context, name Name) (ending string, _ error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.serving[name.ID]
	for s != nil && s.tasks == 1 {
		if all.shut(name.TenantID, s); s.joining == 0 {
			break
		}
		settled := s.settled
		all.mu.Unlock()
		select {
		case <-settled:
		case <-ctx.Done():
		}
		if all.mu.Lock(); ctx.Err() != nil {
			return "", ctx.Err()
		}
		s = all.serving[name.ID]
	}
	if delete(all.serving, name.ID); s != nil {
		if s.tasks--; s.tasks == 0 {
			ending = s.group
		}
	}
	return ending, nil
}
