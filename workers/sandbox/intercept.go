package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

var (
	// The sandbox cannot address the listener, which is on the loopback interface.
	// Connections get there only through the rule.
	interceptAddress = netip.MustParseAddrPort("127.0.0.1:15001")
	resolverAddress  = netip.AddrPortFrom(gatewayIP, 53)
)

// Intercept opens the sockets that are a sandbox's only way out. The listener gets
// all of its TCP, and an accepted connection's LocalAddr is where it was going.
// Once they are closed, connections are refused at once and Intercept can be repeated.
func (r *Runtime) Intercept(id string) (tcp net.Listener, dns net.PacketConn, err error) {
	return r.network(id).intercept()
}

func (n network) intercept() (tcp net.Listener, dns net.PacketConn, err error) {
	err = inNetns(n.gateway, func() (err error) {
		if err := writeRules(); err != nil {
			return fmt.Errorf("nftables tproxy and reject rules: %w", err)
		}
		if tcp, err = listenTransparently(); err != nil {
			return err
		}
		if dns, err = net.ListenPacket("udp4", resolverAddress.String()); err != nil {
			return errors.Join(err, tcp.Close())
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("intercept the sandbox's traffic: %w", err)
	}
	return tcp, dns, nil
}

func listenTransparently() (net.Listener, error) {
	// No keep-alive: a frozen sandbox must find its connections as it left them.
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		var set error
		err := raw.Control(func(fd uintptr) { set = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
		return errors.Join(err, set)
	}}
	// Go's default, which would show the workload more of the kernel for no gain.
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp4", interceptAddress.String())
}

// writeRules writes the rules into the calling thread's namespace, replacing
// earlier ones. tproxy passes over a packet that belongs to an ordinary socket, as
// the guest agent's replies do, and over all packets while nothing listens.
func writeRules() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	// Closing waits for an RCU grace period, which a create has no need to.
	defer func() { go func() { _ = conn.CloseLasting() }() }()

	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "bulkhead"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "intercept", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	conn.FlushChain(chain)
	addRule := func(protocol byte, rest ...expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append([]expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(gatewayLink + "\x00")},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
		}, rest...)})
	}
	addRule(unix.IPPROTO_TCP,
		&expr.Immediate{Register: 1, Data: interceptAddress.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(interceptAddress.Port())},
		&expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2},
		&expr.Verdict{Kind: expr.VerdictAccept},
	)
	// By itself the kernel refuses only for an address that it has, so attempts on
	// any other would hang.
	const destinationOffset, portUnreachable = 16, 3
	destination := &expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: 4, DestRegister: 1}
	elsewhere := &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: gatewayIP.AsSlice()}
	addRule(unix.IPPROTO_TCP, destination, elsewhere, &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})
	addRule(unix.IPPROTO_UDP, destination, elsewhere, &expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable})
	addRule(unix.IPPROTO_ICMP, &expr.Verdict{Kind: expr.VerdictDrop})
	return conn.Flush()
}
