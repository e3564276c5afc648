package addrguard

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
)

// ErrPlainHTTP refuses a URL over which anyone on the way could read and answer.
var ErrPlainHTTP = errors.New("it must be https, unless the operator has pinned the host")

// CheckURL refuses what can be seen to be wrong without resolving or dialling.
func (g *Guard) CheckURL(target *url.URL) error {
	port := cmp.Or(target.Port(), map[string]string{"http": "80", "https": "443"}[target.Scheme])
	hostPort := net.JoinHostPort(target.Hostname(), port)
	_, errName := netip.ParseAddrPort(hostPort)
	switch {
	case g.IsPinned(hostPort):
		return nil
	case target.Scheme != "https":
		return ErrPlainHTTP
	case errName == nil:
		return g.check(hostPort)
	default:
		return nil
	}
}

// HTTPSOnly is Transport for the URLs that CheckURL accepts.
func (g *Guard) HTTPSOnly() http.RoundTripper { return httpsOnly{g, g.Transport()} }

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
