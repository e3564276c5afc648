package door

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func from(peer string, forwarded ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr, r.Header["X-Forwarded-For"] = peer, forwarded
	return r
}

func TestOnlyTheOperatorsProxiesNameAClient(t *testing.T) {
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for want, r := range map[string]*http.Request{
		"192.0.2.1":   from("192.0.2.1:5", "198.51.100.1"),
		"192.0.2.2":   from("10.0.0.1:5", "198.51.100.1, 192.0.2.2"),
		"192.0.2.3":   from("10.0.0.1:5", "198.51.100.1", "192.0.2.3:443 ,10.0.0.2"),
		"192.0.2.4":   from("[::ffff:10.0.0.1]:5", "::ffff:192.0.2.4"),
		"2001:db8::1": from("10.0.0.1:5", "[2001:db8::1]:443"),
		"10.0.0.1":    from("10.0.0.1:5"),
		"10.0.0.2":    from("10.0.0.2:5", "198.51.100.1, unknown"),
		"10.0.0.3":    from("10.0.0.3:5", "fe80::1%<b>"),
	} {
		assert.Equal(t, want, clientAddress(r, proxies).Addr().String())
	}
}

func TestAnAddressPastItsAllowanceTakesTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := NewThrottle(Limits{AnonymousPerMinute: 1})
		arrive := func(peer string) (context.Context, func(), time.Duration) {
			began := time.Now()
			r, leave := throttle.Arrive(from(peer))
			return r.Context(), leave, time.Since(began)
		}
		known, leave, _ := arrive("[2001:db8::1]:5")
		Recognise(known)
		leave()
		first, leave, _ := arrive("[2001:db8::1]:5")
		require.NoError(t, CheckStranger(first), "a known caller spent the allowance")
		leave()

		slow, leave, _ := arrive("[2001:db8::2]:5")
		defer leave()
		require.True(t, sdk.HasCode(CheckStranger(slow), sdk.CodeRateLimited))
		elsewhere, _, waited := arrive("[2001:db8:0:1::1]:5")
		require.NoError(t, CheckStranger(elsewhere))
		require.Zero(t, waited)

		time.Sleep(longestTurn / 4)
		valid, _, waited := arrive("[2001:db8::3]:5")
		require.Equal(t, longestTurn*3/4, waited)
		Recognise(valid)
		require.NoError(t, CheckStranger(valid))
		_, leave, waited = arrive("[2001:db8::3]:5")
		leave()
		require.Zero(t, waited, "a recognised request kept its turn")

		time.Sleep(time.Minute)
		later, _, _ := arrive("[2001:db8::1]:5")
		require.NoError(t, CheckStranger(later))
	})
}

func FuzzClientAddress(f *testing.F) {
	f.Add("198.51.100.1, 10.0.0.2")
	f.Add("[::1%a]:1,,")
	f.Fuzz(func(t *testing.T, forwarded string) {
		proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
		require.Equal(t, "192.0.2.1", clientAddress(from("10.0.0.1:5", forwarded, "192.0.2.1"), proxies).Addr().String())
		client := clientAddress(from("10.0.0.1:5", forwarded), proxies).Addr()
		require.True(t, client.IsValid() && client.Zone() == "")
	})
}

type peer struct {
	net.Conn
	address string
	closed  bool
}

func (p *peer) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(p.address + ":5"))
}
func (p *peer) Close() error { p.closed = true; return nil }

func TestAFloodOfConnectionsClosesItsOwn(t *testing.T) {
	throttle := NewThrottle(Limits{AnonymousPerMinute: 100, WaitingConnections: 4})
	connect := func(address string) *peer {
		p := &peer{address: address}
		throttle.lobby.track(p, http.StateNew)
		return p
	}
	bystander, working := connect("192.0.2.1"), connect("192.0.2.2")
	r, leave := throttle.Arrive(from("192.0.2.2:5").WithContext(context.WithValue(t.Context(), connectionKey{}, net.Conn(working))))
	Recognise(r.Context())
	flood := func() (last *peer) {
		for range 10 {
			last = connect("192.0.2.2")
		}
		return last
	}
	require.False(t, flood().closed || bystander.closed || working.closed)
	leave()
	flood()
	require.True(t, working.closed, "it has been answered, and waits like any other")

	for conn := range throttle.lobby.all {
		throttle.lobby.track(conn, http.StateClosed)
	}
	require.Zero(t, len(throttle.lobby.all)+len(throttle.lobby.byAddress)+throttle.lobby.waiting.Len())
}
