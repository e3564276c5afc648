package addrguard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	dialTimeout = 10 * time.Second
	// maxAttempts bounds the addresses of one name that are tried.
	maxAttempts = 4
)

// Guard dials for tenants.
type Guard struct {
	// Pinned maps a host:port, in lower case, to the address that the operator
	// has chosen for it. Those are exempt.
	Pinned map[string]string
	// PinnedFor limits entries of Pinned to the tenants that it lists. A pin that
	// has no entry here serves everyone.
	PinnedFor map[string][]string
	// Granted lists, by tenant, the guarded ranges that it may reach. A range opens
	// only its private addresses, and not the platform's own among them. Any other
	// address must be granted by itself, as a /32 or /128.
	Granted map[string][]netip.Prefix
	// Own lists the platform's addresses, besides those of this machine.
	Own []netip.Prefix
	// Roots verify TLS; nil means the system's.
	Roots *x509.CertPool
	// Lookup and Dial replace the system's resolver and dialler when set.
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)

	tenantID string
}

// For returns the guard with one tenant's pins and grants in force. Without it,
// there are only the pins that serve everyone.
func (g *Guard) For(tenantID string) *Guard {
	scoped := *g
	scoped.tenantID = tenantID
	return &scoped
}

// IsPinned reports whether the operator has exempted a host:port.
func (g *Guard) IsPinned(hostPort string) bool {
	hostPort = strings.ToLower(hostPort)
	tenants, limited := g.PinnedFor[hostPort]
	return g.Pinned[hostPort] != "" && (!limited || slices.Contains(tenants, g.tenantID))
}

// DialContext connects to a public, granted or pinned host:port.
func (g *Guard) DialContext(ctx context.Context, network, hostPort string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if g.IsPinned(hostPort) {
		return g.dial(ctx, network, g.Pinned[strings.ToLower(hostPort)])
	}
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	open, refusal, err := g.resolve(ctx, host)
	if len(open) == 0 {
		return nil, cmp.Or(err, refusal)
	}
	// IPv4 goes first, because a broken IPv6 route is the commoner fault.
	slices.SortStableFunc(open, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	open = append(open[:min(len(open)-1, maxAttempts-1)], open[len(open)-1])
	deadline, _ := ctx.Deadline()
	for i, address := range open {
		attempt, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(open)-i))
		conn, failure := g.dial(attempt, network, net.JoinHostPort(address.String(), port))
		cancel()
		if failure == nil {
			return conn, nil
		}
		err = cmp.Or(err, failure)
	}
	return nil, err
}

// Check is for a host that someone else will dial, such as a proxy. It returns a
// RefusedError if any of its addresses is guarded, or else the resolver's error.
func (g *Guard) Check(ctx context.Context, host string) error {
	_, refusal, err := g.resolve(ctx, host)
	return cmp.Or(refusal, err)
}

// resolve returns the host's addresses that may be dialled, and the refusal of
// the first one that may not.
func (g *Guard) resolve(ctx context.Context, host string) (open []netip.Addr, refusal, err error) {
	addresses, err := g.lookup(ctx, host)
	if err != nil {
		return nil, nil, err
	}
	if len(addresses) == 0 {
		return nil, nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	own, err := g.own()
	if err != nil {
		return nil, nil, err
	}
	for _, address := range addresses {
		address = address.Unmap().WithZone("")
		if class := Classify(address, own); class == Public || g.grants(address, class, own) {
			open = append(open, address)
		} else if refusal == nil {
			refusal = RefusedError{class}
		}
	}
	return open, refusal, nil
}

func (g *Guard) grants(address netip.Addr, class Class, own []netip.Prefix) bool {
	ordinary := class == Private && !within(own, address) && !within(hostServices, address)
	return slices.ContainsFunc(g.Granted[g.tenantID], func(p netip.Prefix) bool {
		return p.Contains(address) && (ordinary || p.IsSingleIP())
	})
}

// hostServices are the private addresses at which clouds serve their machines' credentials.
var hostServices = prefixes("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32", "fd20:ce::254/128")

func (g *Guard) own() ([]netip.Prefix, error) {
	local, err := net.InterfaceAddrs()
	own := slices.Clone(g.Own)
	for _, address := range local {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))
		}
	}
	return own, err
}

func (g *Guard) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if g.Lookup != nil {
		return g.Lookup(ctx, host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (g *Guard) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if g.Dial != nil {
		return g.Dial(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Transport makes requests through the guard. It uses no proxy, which would
// dial on its behalf, unchecked.
func (g *Guard) Transport() *http.Transport {
	return &http.Transport{
		DialContext: g.DialContext, TLSClientConfig: &tls.Config{RootCAs: g.Roots},
		// A handshake outlives the request that began it, so it needs a limit of its own.
		TLSHandshakeTimeout:    10 * time.Second,
		MaxResponseHeaderBytes: 64 << 10, MaxIdleConns: 100, IdleConnTimeout: 30 * time.Second,
	}
}

// OpeningsByTenant returns a digest of what is exempted for each tenant that is named, and under "" for any other.
func (g *Guard) OpeningsByTenant() map[string]string {
	digests := map[string]string{}
	for _, tenantID := range slices.Concat(append(slices.Collect(maps.Values(g.PinnedFor)), slices.Collect(maps.Keys(g.Granted)), []string{""})...) {
		digests[tenantID] = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", g.For(tenantID).Openings())))
	}
	return digests
}

// Openings lists what the operator has exempted for the guard's tenant.
func (g *Guard) Openings() (openings []string) {
	for hostPort, address := range g.Pinned {
		if g.IsPinned(hostPort) {
			openings = append(openings, hostPort+" at "+address)
		}
	}
	for _, granted := range g.Granted[g.tenantID] {
		openings = append(openings, granted.String())
	}
	return slices.Sorted(slices.Values(openings))
}
