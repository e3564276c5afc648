package addrguard

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
)

// ErrPlainHTTP refuses a URL over which anyone on the way could read and answer.
var ErrPlainHTTP = errors.New("it must be https, unless the operator has pinned the host")

// CheckURL refuses what can be seen to be wrong without resolving or dialling.
func (g *Guard) CheckURL(target *url.URL) error {
	port := cmp.Or(target.Port(), map[string]string{"http": "80", "https": "443"}[target.Scheme])
	hostPort := net.JoinHostPort(target.Hostname(), port)
	_, errName := netip.ParseAddr(target.Hostname())
	switch {
	case g.IsPinned(hostPort):
		return nil
	case target.Scheme != "https":
		return ErrPlainHTTP
	case errName == nil:
		return g.Check(context.Background(), target.Hostname())
	default:
		return nil
	}
}

// Transports reach the URLs that tenants supply. No connection is shared between
// tenants, since pins and grants are each one's own.
type Transports struct {
	Guard    *Guard
	byTenant sync.Map
}

// For returns a transport for the URLs that the tenant's CheckURL accepts.
func (t *Transports) For(tenantID string) http.RoundTripper {
	known, ok := t.byTenant.Load(tenantID)
	if !ok {
		guard := t.Guard.For(tenantID)
		known, _ = t.byTenant.LoadOrStore(tenantID, httpsOnly{guard, guard.Transport()})
	}
	return known.(http.RoundTripper)
}

type httpsOnly struct {
	guard *Guard
	next  http.RoundTripper
}

func (t httpsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.guard.CheckURL(r.URL); err != nil {
		return nil, err
	}
	return t.next.RoundTrip(r)
}
