package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Every sandbox has the same addresses, from the range set aside for tests of
// network devices. They mean nothing outside its own pair of namespaces.
var (
	gatewayIP    = netip.MustParseAddr("198.18.0.1")
	sandboxIP    = netip.MustParseAddr("198.18.0.2")
	agentAddress = netip.AddrPortFrom(sandboxIP, wire.AgentPort)
	gatewayMAC   = net.HardwareAddr{0x02, 0xb0, 0, 0, 0, 1}
	sandboxMAC   = net.HardwareAddr{0x02, 0xb0, 0, 0, 0, 2}
)

const (
	gatewayLink = "gw0"
	sandboxLink = "eth0"
	linkMTU     = 16384
	// localTable routes whatever the sandbox sends to the gateway namespace itself.
	localTable = 100
)

// network is a sandbox's two namespaces. The inner one is gVisor's. Its only
// link leads to the gateway's, which has no other, so a packet can go no further
// unless the worker has a socket there.
type network struct{ inner, gateway string }

func (r *Runtime) network(id string) network {
	base := filepath.Join(r.netnsDir(), id)
	return network{inner: base + ".inner", gateway: base + ".gateway"}
}

// create makes the inner namespace, with nothing in it.
func (n network) create() error { return inNewNetns(n.inner, func() error { return nil }) }

// link makes the gateway's namespace, and joins the inner one to it.
func (n network) link() error {
	if err := inNewNetns(n.gateway, prepareGateway); err != nil {
		return err
	}
	gateway, err := netns.GetFromPath(n.gateway)
	if err != nil {
		return err
	}
	defer gateway.Close()
	if err := inNetns(n.inner, func() error { return prepareInner(gateway) }); err != nil {
		return err
	}
	return inNetns(n.gateway, routeGateway)
}

func (n network) remove() error { return errors.Join(removeNetns(n.inner), removeNetns(n.gateway)) }

func prepareGateway() error {
	// A new namespace can inherit forwarding. Pings must not seem to get through,
	// and refusals must not be rate-limited into time-outs.
	return errors.Join(disableIPv6("default"), sysctl("ipv4/ip_forward", "0"), sysctl("ipv4/icmp_echo_ignore_all", "1"),
		sysctl("ipv4/icmp_ratemask", "0"))
}

func prepareInner(gateway netns.NsHandle) error {
	pair := &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: sandboxLink, HardwareAddr: sandboxMAC, MTU: linkMTU, TxQLen: -1},
		PeerName:  gatewayLink, PeerHardwareAddr: gatewayMAC, PeerNamespace: netlink.NsFd(gateway), PeerTxQLen: -1,
	}
	if err := netlink.LinkAdd(pair); err != nil {
		return err
	}
	if err := disableIPv6(sandboxLink); err != nil {
		return err
	}
	if _, err := raise("lo"); err != nil {
		return err
	}
	if err := connect(sandboxLink, sandboxIP, gatewayIP, gatewayMAC); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{Gw: gatewayIP.AsSlice()})
}

// routeGateway makes every destination local, so that all that the sandbox sends
// ends at the gateway's sockets or is refused.
func routeGateway() error {
	loopback, err := raise("lo")
	if err != nil {
		return err
	}
	if err := connect(gatewayLink, gatewayIP, sandboxIP, sandboxMAC); err != nil {
		return err
	}
	rule := netlink.NewRule()
	rule.IifName, rule.Table = gatewayLink, localTable
	return errors.Join(netlink.RuleAdd(rule), netlink.RouteAdd(&netlink.Route{
		LinkIndex: loopback.Attrs().Index, Table: localTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)},
	}))
}

func raise(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, err
	}
	return link, netlink.LinkSetUp(link)
}

// connect addresses one end of the pair. The peer is a permanent neighbour,
// because learnt ones share a small table with the whole machine.
func connect(name string, own, peer netip.Addr, peerMAC net.HardwareAddr) error {
	link, err := raise(name)
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: own.AsSlice(), Mask: net.CIDRMask(30, 32)}}),
		netlink.NeighAdd(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: peerMAC,
		}),
	)
}

func disableIPv6(link string) error {
	if err := sysctl("ipv6/conf/"+link+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// sysctl sets a value for the namespace that the calling thread is in.
func sysctl(name, value string) error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }

// dialAgent connects to the guest agent from the gateway's namespace.
func (n network) dialAgent(ctx context.Context) (net.Conn, error) {
	// A socket stays in the namespace where it was made. Swapping one in for the
	// dialler's own holds a thread only for that moment, not for the handshake.
	swap := func(fd uintptr) error {
		return inNetns(n.gateway, func() error {
			socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(socket)
			// Linux would let this grow to 32 MiB, more than the output log has room for after a timeout.
			// It doubles the figure, and without the privilege cuts it to net.core.rmem_max.
			if unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 2<<20) != nil {
				_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 2<<20)
			}
			return unix.Dup3(socket, int(fd), unix.O_CLOEXEC)
		})
	}
	// No keep-alive: a frozen sandbox must find its connections as it left them.
	dialer := net.Dialer{Timeout: 20 * time.Second, KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var swapped error
		err := raw.Control(func(fd uintptr) { swapped = swap(fd) })
		return errors.Join(err, swapped)
	}}
	return dialer.DialContext(ctx, "tcp4", agentAddress.String())
}

// TryNetwork builds a sandbox's network and takes it down again.
func TryNetwork() error {
	scratch, err := os.MkdirTemp("", "bulkhead-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	n := network{inner: filepath.Join(scratch, "inner"), gateway: filepath.Join(scratch, "gateway")}
	if err = n.create(); err == nil {
		err = n.link()
	}
	if err == nil {
		var tcp, dns io.Closer
		if tcp, dns, err = n.intercept(); err == nil {
			err = errors.Join(tcp.Close(), dns.Close())
		}
	}
	return errors.Join(err, n.remove())
}
