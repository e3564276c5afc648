package addrguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

var errNotDialled = errors.New("the test's dialler connects to nothing")

// attempts reports what the guard would dial for a name with those addresses.
func attempts(g *Guard, hostPort, addresses string) (dialled []string, err error) {
	g.Lookup = func(context.Context, string) (found []netip.Addr, err error) {
		for address := range strings.FieldsSeq(addresses) {
			found = append(found, netip.MustParseAddr(address))
		}
		addresses = "127.0.0.1" // a second look-up would be answered differently
		return found, nil
	}
	g.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		dialled = append(dialled, address)
		return nil, errNotDialled
	}
	_, err = g.DialContext(context.Background(), "tcp", hostPort)
	return dialled, err
}

func TestOnlyClassifiedAddressesAreDialled(t *testing.T) {
	dialled, err := attempts(&Guard{}, "api.test:443", "2606:4700::1 10.0.0.1 ::ffff:1.1.1.1")
	assert.ErrorIs(t, err, errNotDialled)
	assert.Equal(t, []string{"1.1.1.1:443", "[2606:4700::1]:443"}, dialled)

	dialled, _ = attempts(&Guard{}, "api.test:443", "2606:4700::1 1.1.1.1 1.1.1.2 1.1.1.3 1.1.1.4 1.1.1.5")
	assert.Equal(t, []string{"1.1.1.1:443", "1.1.1.2:443", "1.1.1.3:443", "[2606:4700::1]:443"}, dialled)

	for addresses, want := range map[string]string{"10.0.0.1 ::1": "private", "": "no such host"} {
		dialled, err = attempts(&Guard{}, "api.test:443", addresses)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, dialled)
	}
}

func TestPinsCanBeLimitedToTenants(t *testing.T) {
	guard := &Guard{
		Pinned:    map[string]string{"all.test:443": "10.0.0.1:1", "some.test:443": "10.0.0.2:2", "none.test:443": "10.0.0.3:3"},
		PinnedFor: map[string][]string{"some.test:443": {"a"}, "none.test:443": {}},
	}
	for _, c := range []struct {
		guard    *Guard
		hostPort string
		want     []string
	}{
		{guard, "all.test:443", []string{"10.0.0.1:1"}},
		{guard.For("b"), "all.test:443", []string{"10.0.0.1:1"}},
		{guard.For("a"), "Some.test:443", []string{"10.0.0.2:2"}},
		{guard.For("b"), "some.test:443", nil},
		{guard, "some.test:443", nil},
		{guard.For("a"), "none.test:443", nil},
	} {
		dialled, _ := attempts(c.guard, c.hostPort, "10.9.9.9")
		assert.Equal(t, c.want, dialled, "%s for %q", c.hostPort, c.guard.tenantID)
	}
}

func TestGrantsOpenPrivateRangesToOneTenant(t *testing.T) {
	guard := &Guard{Own: prefixes("10.1.0.0/24"), Granted: map[string][]netip.Prefix{
		"a": prefixes("10.0.0.0/8", "10.1.0.7/32"), "wide": prefixes("0.0.0.0/0", "::/0"),
	}}
	for c, want := range map[[2]string]bool{
		{"a", "10.2.3.4"}: true, {"a", "::ffff:10.2.3.4"}: true, {"b", "10.2.3.4"}: false, {"", "10.2.3.4"}: false,
		{"a", "192.168.0.1"}: false, {"a", "10.1.0.6"}: false, {"a", "10.1.0.7"}: true,
		{"wide", "192.168.77.1"}: true, {"wide", "127.0.0.1"}: false, {"wide", "169.254.169.254"}: false,
		{"wide", "100.100.100.200"}: false, {"wide", "fd00:ec2::254"}: false, {"wide", "0.0.0.0"}: false,
	} {
		dialled, _ := attempts(guard.For(c[0]), "db.test:5432", c[1])
		assert.Equal(t, want, len(dialled) == 1, c)
	}
}

func TestCheckRefusesANameWithAnyGuardedAddress(t *testing.T) {
	addresses := []netip.Addr{netip.MustParseAddr("1.1.1.1")}
	guard := &Guard{Lookup: func(context.Context, string) ([]netip.Addr, error) { return addresses, nil }}
	assert.NoError(t, guard.Check(t.Context(), "api.test"))
	addresses = append(addresses, netip.MustParseAddr("10.0.0.1"))
	assert.ErrorIs(t, guard.Check(t.Context(), "api.test"), RefusedError{Private})
}

func TestErrorsLoseTheirAddresses(t *testing.T) {
	for want, err := range map[string]error{
		"no such host":             &net.DNSError{Name: "a.test", Server: "192.0.2.53:53", IsNotFound: true},
		"connection reset by peer": &net.OpError{Op: "read", Source: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}, Err: syscall.ECONNRESET},
	} {
		assert.EqualError(t, WithoutAddresses(&url.Error{Op: "Post", URL: "https://a.test", Err: err}), want)
	}
}
