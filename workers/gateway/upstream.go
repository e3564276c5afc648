package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// upstreamWindow is how much of a reply an HTTP/2 upstream may send ahead of the sandbox.
const upstreamWindow = 1 << 20

// upstreams are one session's connections to the outside, which no other shares.
type upstreams struct {
	session *Session
	guard   *addrguard.Guard
	open    atomic.Int64

	made         sync.Once
	http1, http2 *http.Transport
}

type flowKey struct{}

// transport offers the upstream HTTP/2 only for a client that speaks it.
func (u *upstreams) transport(http2 bool) *http.Transport {
	u.made.Do(func() { u.http1, u.http2 = u.newTransport("http/1.1"), u.newTransport("h2", "http/1.1") })
	if http2 {
		return u.http2
	}
	return u.http1
}

func (u *upstreams) newTransport(protocols ...string) *http.Transport {
	// net/http lets a dial outlive its request, but nothing may leave for one that is cut.
	dialer := func(secure bool) func(context.Context, string, string) (net.Conn, error) {
		return func(ctx context.Context, _, hostPort string) (conn net.Conn, err error) {
			f := ctx.Value(flowKey{}).(*flow)
			err = u.session.contain(func() (err error) {
				if conn, err = u.dial(f.ctx, hostPort); err == nil && secure {
					conn, err = u.secure(f.ctx, conn, f.request.Host, protocols)
				}
				return err
			})
			return conn, err
		}
	}
	return &http.Transport{
		DialContext: dialer(false), DialTLSContext: dialer(true), ForceAttemptHTTP2: len(protocols) > 1,
		DisableCompression: true, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConns: 64, MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: upstreamWindow, MaxReadFrameSize: 256 << 10},
	}
}

// secure always verifies the peer. It closes the connection if it fails.
func (u *upstreams) secure(ctx context.Context, conn net.Conn, host string, protocols []string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(&readAhead{Conn: conn}, &tls.Config{ServerName: host, RootCAs: u.guard.Roots, NextProtos: protocols})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

func (u *upstreams) dial(ctx context.Context, hostPort string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if u.open.Load() >= maxUpstreams {
		u.transport(false).CloseIdleConnections()
		u.transport(true).CloseIdleConnections()
	}
	if u.session.config.StandIn == nil && u.proxied(hostPort) {
		return u.tunnel(ctx, hostPort)
	}
	return u.connect(ctx, u.guard, hostPort)
}

func (u *upstreams) connect(ctx context.Context, guard *addrguard.Guard, hostPort string) (net.Conn, error) {
	release := func() { u.open.Add(-1) }
	if u.open.Add(1) > maxUpstreams {
		release()
		return nil, errors.New("the sandbox has too many connections to upstreams")
	}
	conn, err := guard.DialContext(ctx, "tcp", hostPort)
	if err != nil {
		release()
		return nil, err
	}
	tracked, err := u.session.track(conn, release)
	if err != nil {
		return nil, err
	}
	return tracked, nil
}

// guarded records and returns the denial, if the address guard caused the error.
// It cannot be asked sooner: to resolve a name is already to send it out.
func (f *flow) guarded(err error) *policy.Decision {
	refused, ok := errors.AsType[addrguard.RefusedError](err)
	if !ok {
		return nil
	}
	denial := deny(CodeGuardedAddress, "%s: %v; only the operator can pin the host or grant its range", f.request.Host, refused)
	f.refuse(denial)
	return denial
}
