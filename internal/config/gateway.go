package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// Gateway is the part of the file about connections made on a tenant's behalf.
type Gateway struct {
	Upstreams    map[string]Upstream       `yaml:"upstreams"`
	Grants       map[string][]netip.Prefix `yaml:"grants"`
	Trust        []string                  `yaml:"trust"`
	OwnAddresses []netip.Prefix            `yaml:"own_addresses"`
	Proxy        string                    `yaml:"proxy"`
	NoProxy      []string                  `yaml:"no_proxy"`
}

// Upstream is a pinned address. Written as the address alone, it serves every tenant.
type Upstream struct {
	Address string
	Tenants []string
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (u *Upstream) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return node.Decode(&u.Address)
	}
	var fields struct {
		Address string
		Tenants []string
	}
	// A misspelt key would otherwise open the pin to everyone.
	if err := node.Decode(&fields); err != nil || len(node.Content) != 4 || len(fields.Tenants) == 0 {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: an upstream is an address, or {address, tenants} with at least one tenant", node.Line)}}
	}
	*u = Upstream(fields)
	return nil
}

func checkTenants(key string, tenantIDs ...string) error {
	for _, id := range tenantIDs {
		if !ids.Valid(id) || !strings.HasPrefix(id, "ten_") {
			return fmt.Errorf("%s: %q is not a tenant's ID, as `bulkhead tenant ls` shows it", key, id)
		}
	}
	return nil
}

// ProxyURL returns the corporate proxy, or nil.
func (g Gateway) ProxyURL() (*url.URL, error) {
	if g.Proxy == "" {
		return nil, nil
	}
	proxy, err := url.Parse(g.Proxy)
	if err != nil || proxy.Hostname() == "" || (proxy.Scheme != "http" && proxy.Scheme != "https") {
		return nil, errors.New("gateway.proxy must be a URL such as http://proxy.example.com:3128")
	}
	return proxy, nil
}

// Guard returns the address guard with the operator's exemptions and roots.
func (g Gateway) Guard() (*addrguard.Guard, error) {
	guard := &addrguard.Guard{Pinned: map[string]string{}, PinnedFor: map[string][]string{}, Granted: g.Grants, Own: g.OwnAddresses}
	err := checkTenants("gateway.grants", slices.Collect(maps.Keys(g.Grants))...)
	for name, upstream := range g.Upstreams {
		for _, hostPort := range []string{name, upstream.Address} {
			if _, _, err := net.SplitHostPort(hostPort); err != nil || strings.Contains(hostPort, "/") {
				return nil, fmt.Errorf("gateway.upstreams: %q must be host:port", hostPort)
			}
		}
		// The gateway looks a name up as a policy would write it.
		host, port, _ := net.SplitHostPort(strings.ToLower(name))
		canonical, _ := policy.CanonicalHost(host)
		name = net.JoinHostPort(cmp.Or(canonical, host), port)
		if guard.Pinned[name] = upstream.Address; upstream.Tenants != nil {
			guard.PinnedFor[name], err = upstream.Tenants, cmp.Or(err, checkTenants("gateway.upstreams", upstream.Tenants...))
		}
	}
	roots, errRoots := Roots("gateway.trust", g.Trust)
	guard.Roots = roots
	return guard, cmp.Or(err, errRoots)
}
