// Package sandbox creates, adopts and destroys gVisor sandboxes under containerd,
// with their limits and their network.
//
// Everything that belongs to a sandbox is named after its ID, so Destroy needs
// nothing else, however far a create had got.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
)

// Runtime is one worker's sandboxes.
type Runtime struct {
	// ShareShims is for a containerd whose shim is known to create one task without holding up the others.
	ShareShims bool

	shims   *shims
	client  *client.Client
	layout  host.Layout
	cgroups host.Cgroups
	// creating is read-locked by each create, whose namespace must not go meanwhile.
	creating sync.RWMutex
	// adopted holds the IDs of sandboxes on which an earlier worker may have left a runsc waiting.
	adopted sync.Map
}

// Name identifies a sandbox.
type Name struct{ TenantID, ID string }

// NewRuntime prepares the directories that sandboxes need.
func NewRuntime(connected *client.Client, layout host.Layout) (*Runtime, error) {
	cgroups, err := host.DetectCgroups()
	if err != nil {
		return nil, err
	}
	r := &Runtime{client: connected, layout: layout, cgroups: cgroups, shims: newShims()}
	scratch := filepath.Join(layout.Run, "scratch")
	return r, errors.Join(
		os.MkdirAll(r.dir(""), 0o700), os.MkdirAll(r.netnsDir(), 0o700), r.cgroup("").CreateAsParent(),
		host.RemoveTree(scratch), mount.SetTempMountLocation(scratch),
	)
}

func (r *Runtime) dir(id string) string { return filepath.Join(r.layout.Data, "sandboxes", id) }
func (r *Runtime) netnsDir() string     { return filepath.Join(r.layout.Run, "netns") }
func (r *Runtime) runscRoot() string    { return filepath.Join(r.layout.Run, "runsc") }

func (r *Runtime) cgroup(id string) host.Cgroup {
	return r.cgroups.Group(filepath.Join("/", r.layout.Name, id))
}

func (r *Runtime) inNamespace(ctx context.Context, name Name) context.Context {
	return namespaces.WithNamespace(ctx, r.layout.Namespace(name.TenantID))
}

// OwnFiles are those that the platform puts over every image.
func (r *Runtime) OwnFiles() (images.Overlay, error) {
	agent, err := os.ReadFile(r.layout.Runtime.Guest())
	return images.Overlay{
		{Name: filepath.Dir(agentPath[1:]) + "/", Mode: 0o755},
		{Name: agentPath[1:], Mode: 0o755, Content: agent},
		{Name: "dev/", Mode: 0o755},
		{Name: "proc/", Mode: 0o555},
		{Name: "sys/", Mode: 0o555},
		{Name: "etc/", Mode: 0o755},
		{Name: "etc/hostname", Mode: 0o644, Content: []byte(hostname + "\n")},
		{Name: "etc/hosts", Mode: 0o644, Content: []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost\n")},
		{Name: "etc/resolv.conf", Mode: 0o644, Content: fmt.Appendf(nil, "nameserver %s\n", gatewayIP)},
		// gVisor puts an unbounded tmpfs over an empty /tmp, outside the disk limit.
		{Name: "tmp/", Mode: os.ModeSticky | 0o777},
		{Name: "tmp/.keep", Mode: 0o644},
	}, err
}

// TenantOf finds the tenant of a sandbox whose record is lost. Any name will do
// for one that has no container.
func (r *Runtime) TenantOf(ctx context.Context, id string) string {
	all, _ := r.client.NamespaceService().List(ctx)
	for _, namespace := range all {
		if tenantID, ours := r.layout.TenantOf(namespace); ours {
			if _, err := r.client.LoadContainer(namespaces.WithNamespace(ctx, namespace), id); err == nil {
				return tenantID
			}
		}
	}
	return "unknown"
}

// DropIdleNamespaces removes the namespaces of tenants that have no sandbox here,
// so that a deleted tenant leaves none. containerd refuses for any that is in use.
func (r *Runtime) DropIdleNamespaces(ctx context.Context) error {
	if !r.creating.TryLock() {
		return nil
	}
	defer r.creating.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	all, err := r.client.NamespaceService().List(ctx)
	for _, namespace := range all {
		if _, ours := r.layout.TenantOf(namespace); ours && r.client.NamespaceService().Delete(ctx, namespace) == nil {
			for _, pattern := range []string{r.runscRoot(), r.layout.Run + "/containerd/*.task", r.layout.Data + "/containerd/*.task"} {
				dirs, _ := filepath.Glob(filepath.Join(pattern, namespace))
				for _, dir := range dirs {
					_ = os.Remove(dir)
				}
			}
		}
	}
	return err
}

// IDs lists the sandboxes of which anything is left.
func (r *Runtime) IDs() (ids []string) {
	left, _ := os.ReadDir(r.dir(""))
	for _, entry := range left {
		ids = append(ids, entry.Name())
	}
	return ids
}

// Idle reports whether nothing is left of any sandbox.
func (r *Runtime) Idle() bool {
	left, err := os.ReadDir(r.dir(""))
	return err == nil && len(left) == 0
}

// Close removes what all sandboxes shared. None may be left.
func (r *Runtime) Close() error {
	return errors.Join(r.cgroup("").Remove(), host.RemoveTree(r.runscRoot()))
}
