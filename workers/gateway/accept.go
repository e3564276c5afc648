package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/hello"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

// inbound is a connection from the sandbox.
type inbound struct {
	*socket
	// dialled is where the sandbox was connecting to.
	dialled netip.AddrPort
	secure  bool
	// tlsName is canonical, or empty if the hello had no valid name.
	tlsName string
}

func (s *Session) acceptAll() {
	for s.accepts.Wait(s.ctx) == nil {
		conn, err := s.config.TCP.Accept()
		if err != nil && !s.again(err) {
			return
		} else if err != nil {
			continue
		}
		dialled, _ := netip.ParseAddrPort(conn.LocalAddr().String()) // the zero value is no name's address
		dialled = netip.AddrPortFrom(dialled.Addr().Unmap(), dialled.Port())
		if !s.connections.TryAcquire(1) {
			_ = conn.Close()
			s.overflow(policy.Request{Channel: policy.ChannelTCP, Host: dialled.Addr().String(), Port: dialled.Port()}, "connections")
		} else if socket, err := s.track(conn, func() {}); err == nil {
			s.spawn(func() {
				defer s.connections.Release(1)
				defer socket.Close()
				s.serve(&inbound{socket: socket, dialled: dialled})
			})
		}
	}
}

// serve finds out what kind of connection this is. Only a rule makes it raw TCP,
// and without waiting for a byte, since the server may be the first to speak.
func (s *Session) serve(in *inbound) {
	port := in.dialled.Port()
	if port == dnsPort {
		s.answerStream(in)
		return
	}
	stack := s.rules.Load().Stack
	candidates := s.namesAt(in.dialled.Addr(), stack)
	if slices.ContainsFunc(candidates, func(name string) bool { return policy.ChannelFor(stack, name, port) == policy.ChannelTCP }) {
		s.serveTCP(in, candidates)
		return
	}
	web, patience := port == 80 || port == 443, greetingTimeout
	if web {
		patience = handshakeTimeout
	}
	_ = in.SetReadDeadline(time.Now().Add(patience))
	in.peek()
	_ = in.SetReadDeadline(time.Time{})
	switch {
	case len(in.unread) == 0 && web && names.Synthetic(in.dialled.Addr()):
		// Browsers open connections ahead of need. The lookup is on record.
	case len(in.unread) > 0 && in.unread[0] == hello.RecordType:
		s.serveTLS(in, candidates)
	case requestLine.Match(in.unread):
		s.serveHTTP1(in, in.socket)
	default:
		s.serveTCP(in, candidates)
	}
}

var (
	// requestLine fits a line that ends as HTTP's does, or the start of a long one.
	requestLine = regexp.MustCompile(`^[\r\n]*\S+ ([^\n]* HTTP/|/[^\n]*$)`)
	partialLine = regexp.MustCompile(`^[\r\n]*([A-Z]*|[A-Z]+ [ -~]*)$`)
)

// peek reads until it is plain whether the client speaks HTTP.
func (in *inbound) peek() {
	first := make([]byte, 512)
	for len(in.unread) < len(first) && partialLine.Match(in.unread) && !requestLine.Match(in.unread) {
		n, err := in.Conn.Read(first[len(in.unread):])
		if in.unread = first[:len(in.unread)+n]; err != nil {
			return
		}
	}
}

// namesAt returns the names that the sandbox may mean by an address. After a
// restart there are only those that rules spell out.
func (s *Session) namesAt(address netip.Addr, stack policy.Stack) []string {
	if found := s.names.At(address); len(found) > 0 {
		return found
	}
	return slices.DeleteFunc(stack.Hosts(policy.ChannelTCP), func(host string) bool {
		return host[0] == '*' || names.Address(host) != address
	})
}

func (s *Session) serveTLS(in *inbound, candidates []string) {
	ctx, cancel := context.WithTimeout(s.ctx, handshakeTimeout)
	defer cancel()
	_ = in.SetReadDeadline(time.Now().Add(handshakeTimeout))
	greeting, err := hello.Read(in)
	_ = in.SetReadDeadline(time.Time{})
	in.secure, in.unread = true, bytes.Join([][]byte{greeting.Raw, in.unread}, nil)
	in.tlsName, _ = policy.CanonicalHost(greeting.Name)
	host := cmp.Or(in.tlsName, in.guess(candidates))
	switch {
	case err != nil:
		s.relay(in, policy.ChannelTLS, host, deny(CodeMalformedRequest, "%v", hello.ErrMalformed))
		return
	case policy.ChannelFor(s.rules.Load().Stack, host, in.dialled.Port()) == policy.ChannelTLS:
		denial := in.disagrees(host)
		if greeting.Encrypted {
			denial = deny(CodeNameMismatch, "an encrypted ClientHello could hide another name, so it is not passed through")
		}
		s.relay(in, policy.ChannelTLS, host, denial)
		return
	}
	// Even a name that will be denied gets a certificate, so that the denial can be read.
	under := &cork{Conn: in.socket}
	conn := tls.Server(under, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.leaf(ctx, host) },
		NextProtos:     []string{"h2", "http/1.1"}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	if err := conn.HandshakeContext(ctx); err != nil {
		s.relay(in, policy.ChannelTLS, host, deny(CodeHandshakeFailed,
			"the TLS handshake with the gateway failed, as it does if the client pins certificates or does not speak HTTP: %.200s", addrguard.WithoutAddresses(err)))
	} else if conn.ConnectionState().NegotiatedProtocol == "h2" {
		s.serveHTTP2(in, conn)
	} else {
		s.serveHTTP1(in, corkedTLS{conn, under})
	}
}

// guess names a connection that has not named itself.
func (in *inbound) guess(candidates []string) string {
	if len(candidates) == 1 {
		return candidates[0]
	}
	return in.dialled.Addr().String()
}

// disagrees refuses unless the dialled address, and the TLS name if there is TLS,
// are the host's. Only the host is ever dialled, so a shared address gains nothing.
func (in *inbound) disagrees(host string) *policy.Decision {
	switch address := in.dialled.Addr(); {
	case !names.Synthetic(address):
		return deny(CodeBareAddress, "%s is a bare address; connect by a host name", address)
	case in.secure && in.tlsName == "":
		return deny(CodeNameMismatch, "the TLS handshake names no host")
	case in.secure && in.tlsName != host:
		return deny(CodeNameMismatch, "the request is for %s, but the TLS name is %s", host, in.tlsName)
	case names.Address(host) != address:
		return deny(CodeNameMismatch, "the connection was made to the address of another name than %s", host)
	}
	return nil
}
