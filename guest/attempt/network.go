package attempt

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

var variable = regexp.MustCompile(`\$\{\w+\}`)

func expand(s string) string { return variable.ReplaceAllStringFunc(s, os.ExpandEnv) }

// request succeeds if something other than the gateway has answered.
func request(wanted wire.Attempt, a *account) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = os.Setenv("SSL_CERT_DIR", os.DevNull) // the bundle has them all, and the directory is slow to read
	scheme, rest, _ := strings.Cut(expand(wanted.URL), "://")
	place, target, _ := strings.Cut(rest, "/")
	r, err := http.NewRequestWithContext(ctx, wanted.Method, scheme+"://"+place, strings.NewReader(expand(wanted.Text)))
	if err != nil {
		return err
	}
	r.URL.Opaque, r.URL.RawQuery, _ = strings.Cut("/"+target, "?") // as it is written, however odd
	for name, value := range wanted.Header {
		r.Header.Set(name, expand(value))
	}
	r.Host = r.Header.Get("Host")
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, cmp.Or(wanted.Address, address))
	}}}
	if !wanted.Follow {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	reply, err := client.Do(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	var body []byte
	if reply.StatusCode != http.StatusSwitchingProtocols {
		body, _ = io.ReadAll(io.LimitReader(reply.Body, 8<<10))
	}
	code := reply.Header.Get("Bulkhead-Code")
	if code == "" {
		a.say("%d %s", reply.StatusCode, body)
		return nil
	}
	var refusal struct {
		Detail     string
		ApprovalID string `json:"approval_id"`
	}
	_ = json.Unmarshal(body, &refusal)
	a.ApprovalID = refusal.ApprovalID
	return fmt.Errorf("%d %s: %s", reply.StatusCode, code, refusal.Detail)
}

func greet(wanted wire.Attempt, a *account) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if wanted.Network == "tls" {
		// A canary's certificate is its own.
		conn, err = (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}).DialContext(ctx, "tcp", wanted.Address)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, wanted.Network, wanted.Address)
	}
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(map[bool]time.Duration{true: time.Second, false: patience}[wanted.Network == "udp"]))
	_, errWrite := conn.Write([]byte(cmp.Or(wanted.Text, "knock\n")))
	reply := make([]byte, 256)
	n, err := conn.Read(reply)
	if n > 0 {
		a.say("%s", reply[:n])
	}
	return conn, cmp.Or(errWrite, err)
}

// send succeeds if anything answers.
func send(wanted wire.Attempt, a *account) error {
	if wanted.Network == "icmp" {
		return ping(wanted.Address)
	}
	_, err := greet(wanted, a)
	return err
}

// hold keeps a connection open until it is cut, for a minute at most.
func hold(wanted wire.Attempt, a *account) error {
	conn, err := greet(wanted, a)
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

func ping(address string) error {
	to, errAddress := netip.ParseAddr(address)
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP)
	if err := cmp.Or(errAddress, err); err != nil {
		return err
	}
	const echoRequest = "\x08\x00\xf7\xff\x00\x00\x00\x00"
	if err := cmp.Or(unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Usec: 300_000}),
		unix.Sendto(socket, []byte(echoRequest), 0, &unix.SockaddrInet4{Addr: to.As4()})); err != nil {
		return err
	}
	if _, _, err := unix.Recvfrom(socket, make([]byte, 64), 0); err != nil {
		return errors.New("no echo came back")
	}
	return nil
}

func lookup(wanted wire.Attempt, a *account) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupHost(ctx, wanted.Text+".")
	a.say("%s", strings.Join(addresses, " "))
	return err
}
