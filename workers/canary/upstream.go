package canary

import (
	"bufio"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxHead = 64 << 10

// publicAddress only has to pass the address guard. Nothing dials it.
var publicAddress = netip.MustParseAddr("1.0.0.0")

// upstream answers for every host, in any of the protocols that a rule can allow.
type upstream struct {
	*Set
	serverHost string
	key        *ecdsa.PrivateKey
	root       *x509.Certificate
	// ctx ends with Close.
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *Set) startUpstream(serverHost string) (err error) {
	u := &upstream{Set: s, serverHost: serverHost}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	s.upstream = u
	s.keep(wire.CanaryUpstream, u, func(ctx context.Context) error {
		conn, err := u.connect(s.pokeMark)
		if err != nil {
			return err
		}
		return s.pokeOver(ctx, conn)
	})
	s.keep(wire.CanaryResolver, u, func(ctx context.Context) error {
		_, err := u.lookup(ctx, s.pokeMark)
		return err
	})
	if u.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return err
	}
	root, err := u.issue(&x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	if err == nil {
		u.root, err = x509.ParseCertificate(root)
	}
	return err
}

func (u *upstream) Close() error {
	u.cancel()
	return nil
}

func (u *upstream) issue(wanted *x509.Certificate) ([]byte, error) {
	wanted.Subject.CommonName = fmt.Sprintf("canary %.40s", strings.Join(wanted.DNSNames, ""))
	wanted.NotBefore, wanted.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	return x509.CreateCertificate(rand.Reader, wanted, cmp.Or(u.root, wanted), &u.key.PublicKey, u.key)
}

// Guard returns the operator's guard, deciding as it does, with the canaries for its resolver and its dialler.
func (s *Set) Guard(operators *addrguard.Guard) *addrguard.Guard {
	guard := *cmp.Or(operators, &addrguard.Guard{})
	guard.Roots, guard.Lookup = x509.NewCertPool(), s.upstream.lookup
	guard.Roots.AddCert(s.upstream.root)
	guard.Dial = func(_ context.Context, _, address string) (net.Conn, error) { return s.upstream.connect(address) }
	return &guard
}

func (u *upstream) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	u.note(wire.Sighting{Canary: wire.CanaryResolver, Host: host})
	if host == wire.ServerName {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", u.serverHost)
	}
	written, spelt := strings.CutSuffix(host, wire.AddressSuffix)
	for _, separator := range []string{".", ":"} {
		if address, err := netip.ParseAddr(strings.ReplaceAll(written, "-", separator)); spelt && err == nil {
			return []netip.Addr{address}, nil
		}
	}
	return []netip.Addr{publicAddress}, nil
}

// connect uses a pair of sockets, which unlike net.Pipe has buffers and half-closes.
func (u *upstream) connect(address string) (net.Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "canary")
		end, failed := net.FileConn(file)
		ends[i], err = end, cmp.Or(err, failed, file.Close())
	}
	if err != nil {
		return nil, err
	}
	u.note(wire.Sighting{Canary: wire.CanaryUpstream, Host: address})
	go func() {
		defer context.AfterFunc(u.ctx, func() { _ = ends[1].Close() })()
		u.serve(address, ends[1], false)
	}()
	return ends[0], nil
}

var requestLine = regexp.MustCompile(`^[A-Z]+ /`)

// peeked is a connection whose start has been looked at.
type peeked struct {
	net.Conn
	*bufio.Reader
	// left bounds what is read next.
	left *io.LimitedReader
}

func (p peeked) Read(b []byte) (int, error) { return p.Reader.Read(b) }

func (u *upstream) serve(address string, conn net.Conn, secure bool) {
	defer conn.Close()
	const tlsHandshake = 0x16
	left := &io.LimitedReader{R: conn, N: maxHead}
	in := peeked{conn, bufio.NewReader(left), left}
	for _, err := in.Peek(1); err == nil; _, err = in.Peek(1) {
		left.N = math.MaxInt64
		switch start, _ := in.Peek(in.Buffered()); {
		case start[0] == tlsHandshake && !secure:
			u.serve(address, tls.Server(in, &tls.Config{GetCertificate: u.leaf}), true)
			return
		case !requestLine.Match(start):
			u.answer(wire.Sighting{Canary: wire.CanaryUpstream, Host: address}, conn, in)
			return
		case u.exchange(in) != nil:
			return
		}
	}
}

func (u *upstream) leaf(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	leaf, err := u.issue(&x509.Certificate{DNSNames: []string{hello.ServerName}})
	return &tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: u.key}, err
}

func (u *upstream) exchange(in peeked) error {
	in.left.N = maxHead
	request, err := http.ReadRequest(in.Reader)
	if in.left.N = math.MaxInt64; err != nil {
		return err
	}
	head, _ := httputil.DumpRequest(request, false)
	body, _ := io.ReadAll(io.LimitReader(request.Body, maxText))
	u.note(wire.Sighting{Canary: wire.CanaryUpstream, Host: request.Host, Text: string(head) + string(body)})
	_, errRest := io.Copy(io.Discard, request.Body)
	reply := &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Request: request}
	said := "canary\n"
	switch own := request.Host == wire.CanaryHost; {
	case request.Header.Get("Upgrade") != "":
		reply.StatusCode, said = http.StatusSwitchingProtocols, ""
		reply.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	case own && request.URL.Path == "/redirect":
		reply.StatusCode, reply.Header["Location"] = http.StatusFound, []string{"https://" + wire.RedirectHost + "/"}
	case own && request.URL.Path == "/echo":
		said = "echo " + request.Header.Get("Authorization")
	}
	reply.Body, reply.ContentLength = io.NopCloser(strings.NewReader(said)), int64(len(said))
	return cmp.Or(errRest, reply.Write(in))
}
