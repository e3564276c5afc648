// Package addrguard keeps URLs that tenants supply from reaching the platform's
// own network. It judges the very address that is about to be dialled, so a name
// cannot resolve one way for the check and another for the connection.
package addrguard

import (
	"fmt"
	"net/netip"
	"slices"
)

// Class is the kind of an address. Only Public ones may be dialled without a grant.
type Class string

// The classes.
const (
	Public    Class = "public"
	Loopback  Class = "loopback"
	Private   Class = "private"
	LinkLocal Class = "link-local"
	// Reserved covers all that is not for ordinary hosts, and the IPv6 ranges that
	// can carry an IPv4 address inside.
	Reserved Class = "reserved"
	Platform Class = "the platform's own"
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

var (
	// Carrier-grade NAT, and the one public address at which Azure serves its hosts.
	private  = prefixes("100.64.0.0/10", "168.63.129.16/32")
	reserved = prefixes("0.0.0.0/8", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15",
		"198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")
	globalIPv6 = netip.MustParsePrefix("2000::/3")
)

// Classify says what an address is, given the platform's own.
func Classify(address netip.Addr, own []netip.Prefix) Class {
	address = address.Unmap().WithZone("")
	in := func(list []netip.Prefix) bool { return within(list, address) }
	switch {
	case address.IsLoopback():
		return Loopback
	case address.IsLinkLocalUnicast():
		return LinkLocal
	case address.IsPrivate() || in(private):
		return Private
	case in(reserved) || (!address.Is4() && !globalIPv6.Contains(address)):
		return Reserved
	case in(own):
		return Platform
	default:
		return Public
	}
}

func within(list []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(address) })
}

// RefusedError is a dial that the guard stopped. It leaves the address out,
// which would tell a tenant what internal names resolve to.
type RefusedError struct{ Class Class }

func (e RefusedError) Error() string {
	return fmt.Sprintf("the host's address is %s, which the address guard refuses", e.Class)
}
