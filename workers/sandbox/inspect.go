package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// InGateway runs work in the namespace that a sandbox's link leads to.
func (r *Runtime) InGateway(id string, work func() error) error {
	return inNetns(r.network(id).gateway, work)
}

// RouteLocally makes an address one of the calling thread's namespace's own, for the worker's calls there.
func RouteLocally(address string) error {
	loopback, err := raise("lo")
	if err != nil {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{
		LinkIndex: loopback.Attrs().Index, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Src: net.IPv4(127, 0, 0, 1),
		Dst: &net.IPNet{IP: net.ParseIP(address), Mask: net.CIDRMask(32, 32)},
	})
}

// FlagShapes are Flags, without the values that each sandbox has of its own.
func (r *Runtime) FlagShapes() (shapes []string) {
	for _, flag := range r.Flags(Spec{}) {
		name, value, _ := strings.Cut(flag, "=")
		if strings.Contains(value, "/") || name == "--allow-suid" {
			flag = name + "=…"
		}
		shapes = append(shapes, flag)
	}
	return shapes
}

// Inspect reads what containerd and the host's kernel hold of a sandbox, not what it was meant to be.
func (r *Runtime) Inspect(ctx context.Context, name Name) (seen wire.Inspection, err error) {
	ctx, cgroup, network := r.inNamespace(ctx, name), r.cgroup(name.ID), r.network(name.ID)
	seen.Parts = []string{}
	for part, path := range map[string]string{"files": r.dir(name.ID), "network": network.inner, "gateway": network.gateway, "trace": r.TraceSocket(name.ID)} {
		if _, err := os.Lstat(path); err == nil {
			seen.Parts = append(seen.Parts, part)
		}
	}
	if limits, err := cgroup.Limits(); err == nil {
		seen.Parts, seen.MilliCPUs, seen.MemoryLimit = append(seen.Parts, "cgroup"), limits.MilliCPUs, limits.MemoryBytes-memoryHeadroom
		seen.CPU, _ = cgroup.CPUTime()
	}
	for _, pid := range cgroup.Members() {
		if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
			seen.Programs = append(seen.Programs, strings.TrimSuffix(filepath.Base(program), " (deleted)"))
		}
	}
	seen.Programs = slices.Compact(slices.Sorted(slices.Values(seen.Programs)))
	container, err := r.client.LoadContainer(ctx, name.ID)
	if err == nil {
		seen.Parts = append(seen.Parts, "container")
		err = cmp.Or(r.inspectSpec(ctx, container, &seen), network.inspect(&seen))
	}
	if slices.Sort(seen.Parts); errdefs.IsNotFound(err) {
		return seen, nil
	}
	return seen, err
}

func (r *Runtime) inspectSpec(ctx context.Context, container client.Container, seen *wire.Inspection) error {
	spec, errSpec := container.Spec(ctx)
	launcher, err := os.ReadFile(r.launcherPath(container.ID()))
	if err := cmp.Or(errSpec, err); err != nil {
		return err
	}
	for _, mount := range spec.Mounts {
		bound := mount.Type == "bind" || slices.Contains(mount.Options, "bind") || slices.Contains(mount.Options, "rbind")
		if bound && !strings.HasPrefix(filepath.Clean(mount.Source), "rootfs/") && filepath.Dir(mount.Source) != r.volumesDir(container.ID()) {
			seen.HostPaths = append(seen.HostPaths, mount.Source+" at "+mount.Destination)
		}
	}
	for _, device := range spec.Linux.Devices {
		seen.HostDevices = append(seen.HostDevices, device.Path)
	}
	for _, namespace := range spec.Linux.Namespaces {
		if namespace.Path == "" || namespace.Path == r.network(container.ID()).inner {
			seen.Namespaces = append(seen.Namespaces, string(namespace.Type))
		}
	}
	for _, variable := range spec.Process.Env {
		name, _, _ := strings.Cut(variable, "=")
		seen.Variables = append(seen.Variables, name)
	}
	for _, limit := range spec.Process.Rlimits {
		if limit.Type == "RLIMIT_NPROC" {
			seen.ProcessLimit = int64(limit.Soft)
		}
	}
	_, size, _ := strings.Cut(string(launcher), ",size=")
	_, _ = fmt.Sscan(strings.ReplaceAll(size, "'", " "), &seen.DiskBytes) // it stays 0 if there is no limit
	seen.Capabilities = cmp.Or(spec.Process.Capabilities, &specs.LinuxCapabilities{}).Bounding
	seen.NoNewPrivileges, seen.ReadOnlyRoot = spec.Process.NoNewPrivileges, spec.Root.Readonly
	return nil
}

func (n network) inspect(seen *wire.Inspection) error {
	links := func(names *[]string) error {
		all, err := netlink.LinkList()
		for _, link := range all {
			// Some kernels put idle tunnel devices in every namespace.
			if flags := link.Attrs().Flags; flags&net.FlagLoopback == 0 && flags&net.FlagUp != 0 {
				addresses, _ := netlink.AddrList(link, netlink.FAMILY_V6)
				*names, seen.IPv6 = append(*names, link.Attrs().Name), seen.IPv6 || len(addresses) > 0
			}
		}
		return err
	}
	return cmp.Or(inNetns(n.inner, func() error { return links(&seen.Links) }), inNetns(n.gateway, func() error {
		forwarding, err := os.ReadFile("/proc/sys/net/ipv4/ip_forward")
		seen.Forwarding = strings.TrimSpace(string(forwarding)) != "0"
		return cmp.Or(err, links(&seen.GatewayLinks))
	}))
}
