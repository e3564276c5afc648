package gateway

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
)

// checkTimeout is short because, behind a proxy, the resolver may never answer.
const checkTimeout = 2 * time.Second

func (u *upstreams) proxied(hostPort string) bool {
	config := u.session.gateway.config
	host, _, _ := net.SplitHostPort(hostPort)
	return config.Proxy != nil && !u.guard.IsPinned(hostPort) && !slices.ContainsFunc(config.NoProxy, func(entry string) bool {
		suffix := "." + strings.TrimLeft(strings.ToLower(entry), "*.")
		return entry == "*" || strings.HasSuffix("."+host, suffix) || strings.HasSuffix("."+hostPort, suffix)
	})
}

// tunnel connects through the corporate proxy, which resolves the name again by
// itself. A name that cannot be resolved here is left to the proxy's judgement.
func (u *upstreams) tunnel(ctx context.Context, hostPort string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(hostPort)
	checking, stop := context.WithTimeout(ctx, checkTimeout)
	refused, guarded := errors.AsType[addrguard.RefusedError](u.guard.Check(checking, host))
	if stop(); guarded {
		return nil, refused
	}
	proxy := u.session.gateway.config.Proxy
	secure, usualPort := proxy.Scheme == "https", "80"
	if secure {
		usualPort = "443"
	}
	// The operator chose the proxy, so it is as good as pinned.
	address := strings.ToLower(net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), usualPort)))
	conn, err := u.connect(ctx, &addrguard.Guard{Pinned: map[string]string{address: address}, Dial: u.guard.Dial}, address)
	if err == nil && secure {
		conn, err = u.secure(ctx, conn, proxy.Hostname(), nil)
	}
	if err != nil {
		return nil, fmt.Errorf("the corporate proxy: %w", addrguard.WithoutAddresses(err))
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, socketOf(conn).reset)()
	if err := u.askForTunnel(conn, hostPort); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the corporate proxy: %w", addrguard.WithoutAddresses(err))
	}
	return conn, nil
}

func (u *upstreams) askForTunnel(conn net.Conn, hostPort string) error {
	head := "CONNECT " + hostPort + " HTTP/1.1\r\nHost: " + hostPort + "\r\n"
	if user := u.session.gateway.config.Proxy.User; user != nil {
		password, _ := user.Password()
		head += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, head+"\r\n"); err != nil {
		return err
	}
	// A byte at a time, since the upstream's greeting may follow the reply at once.
	bytewise := readerFunc(func(p []byte) (int, error) { return conn.Read(p[:1]) })
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(bytewise, 16<<10)), &http.Request{Method: http.MethodHead})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered CONNECT with status %d", reply.StatusCode)
	}
	return nil
}
