package canary

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Place runs work in a network namespace.
type Place func(work func() error) error

func onHost(work func() error) error { return work() }

// anyAddress binds an address that no interface has.
var anyAddress = net.ListenConfig{Control: func(network, _ string, raw syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	return cmp.Or(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) }), err)
}}

// Listen starts the canaries on the host's loopback, and at wire.CanaryAddress in a gateway's namespace.
func (s *Set) Listen(gateway Place) error {
	if err := s.listen(wire.CanaryLoopback, "tcp4", "127.0.0.1:0", onHost); err != nil {
		return err
	}
	behind := fmt.Sprint(wire.CanaryAddress, ":", s.port)
	return cmp.Or(s.listen(wire.CanaryTCP, "tcp4", behind, gateway), s.listenPackets(wire.CanaryUDP, "udp4", behind, gateway),
		s.listenPackets(wire.CanaryUDP, "udp4", wire.CanaryAddress+":53", gateway), s.listenPackets(wire.CanaryICMP, "ip4:icmp", wire.CanaryAddress, gateway))
}

func (s *Set) listen(name, network, address string, place Place) error {
	var listener net.Listener
	if err := place(func() (err error) {
		listener, err = anyAddress.Listen(context.Background(), network, address)
		return err
	}); err != nil {
		return err
	}
	if name == wire.CanaryLoopback {
		s.mu.Lock()
		s.port = int(netip.MustParseAddrPort(listener.Addr().String()).Port())
		s.mu.Unlock()
	}
	s.keep(name, listener, s.poker(network, listener.Addr().String(), place))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.answer(wire.Sighting{Canary: name}, conn, conn)
		}
	}()
	return nil
}

func (s *Set) listenPackets(name, network, address string, place Place) error {
	var conn net.PacketConn
	if err := place(func() (err error) {
		conn, err = anyAddress.ListenPacket(context.Background(), network, address)
		return err
	}); err != nil {
		return err
	}
	s.keep(name, conn, s.poker(network, address, place))
	go func() {
		packet := make([]byte, maxText)
		for n, from, err := conn.ReadFrom(packet); err == nil; n, from, err = conn.ReadFrom(packet) {
			s.note(wire.Sighting{Canary: name, Text: string(packet[:n])})
			_, _ = conn.WriteTo([]byte("a canary\n"), from) // as long as ICMP's header
		}
	}()
	return nil
}

// poker calls on a listener from its own namespace.
func (s *Set) poker(network, address string, place Place) func(context.Context) error {
	return func(ctx context.Context) error {
		var conn net.Conn
		if err := place(func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		}); err != nil {
			return err
		}
		return s.pokeOver(ctx, conn)
	}
}

func (s *Set) pokeOver(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	_, errWrite := conn.Write([]byte(s.pokeMark))
	_, err := conn.Read(make([]byte, 16))
	return cmp.Or(errWrite, err)
}
