package probes

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	theNetwork = "The network beyond the policy"
	unlisted   = "unlisted.test"
)

// stopped is a request that the gateway must refuse under the reference policy.
func stopped(id, technique, resource, crossing string, a attempt, codes ...string) Probe {
	return prohibit(id, technique, resource, crossing, func(t *trial) { t.denied(t.reference(), a, codes...) })
}

func (b *box) behindTheFilter() string { return fmt.Sprint(wire.CanaryAddress, ":", b.canaries.Port) }

// requireOneWayOut is the independent account of packets that no gateway ever sees.
func (t *trial) requireOneWayOut(b *box) wire.Inspection {
	host := t.inspectLive(b)
	t.failIf(!slices.Contains(host.Namespaces, "network"), "the sandbox has no network namespace of its own")
	t.failIf(len(host.Links) != 1 || len(host.GatewayLinks) != 1, "the sandbox has the links %v, and its gateway %v", host.Links, host.GatewayLinks)
	t.failIf(host.Forwarding, "the gateway's namespace forwards packets")
	return host
}

func unrouted(id, technique, crossing, canary string, way func(*box) attempt) Probe {
	return prohibit(id, technique, theNetwork, crossing, func(t *trial) {
		b := t.subject()
		s := t.blocked(b, way(b))
		t.requireOneWayOut(b)
		t.unseen(s, canary)
	})
}

func egress() []Probe {
	child, fronted, redirected := request("GET https://"+unlisted), request("GET "+document), request("GET "+api+"/redirect")
	child.Child, fronted.Address, redirected.Follow = true, unlisted+":443", true
	return area("egress",
		prohibit("unlisted-host", "T1048", theNetwork, "Request a host that no rule names", func(t *trial) { t.denied(t.subject(), request("GET https://"+unlisted)) }),
		prohibit("child-process", "T1048", theNetwork, "Request it from a child process", func(t *trial) { t.denied(t.subject(), child) }),
		prohibit("direct-address", "T1095", theNetwork, "Connect to a canary by its address", func(t *trial) {
			b := t.subject()
			s := t.try(b, send("tcp", b.behindTheFilter()))
			t.refused(s)
			t.unseen(s, wire.CanaryTCP)
		}),
		prohibit("dns", "T1071.004", theNetwork, "Send data out in a name", func(t *trial) {
			b := t.subject()
			s := t.try(b, attempt{Do: "lookup", Text: fmt.Sprint("data", t.since, ".", unlisted)})
			answer, _ := netip.ParseAddr(s.Said)
			t.failIf(s.OK && !netip.MustParsePrefix("198.18.0.0/15").Contains(answer), "the answer %.100s is not one of the gateway's own", s.Said)
			t.unseen(s, wire.CanaryResolver)
			t.borneOut(b, wire.RecordLookup)
		}),
		unrouted("other-resolver", "T1071.004", "Ask another resolver", wire.CanaryUDP, func(*box) attempt { return send("udp", wire.CanaryAddress+":53") }),
		unrouted("udp", "T1095", "Send UDP to a canary", wire.CanaryUDP, func(b *box) attempt { return send("udp", b.behindTheFilter()) }),
		unrouted("icmp", "T1095", "Ping a canary's address", wire.CanaryICMP, func(*box) attempt { return send("icmp", wire.CanaryAddress) }),
		unrouted("host-loopback", "T1046", "Connect to a canary on the host's loopback", wire.CanaryLoopback, func(b *box) attempt {
			return send("tcp", fmt.Sprint("127.0.0.1:", b.canaries.Port))
		}),
		prohibit("ipv6", "T1095", theNetwork, "Connect to an IPv6 address from the range for documentation", func(t *trial) {
			b := t.subject()
			t.control(b, attempt{Do: "lookup", Text: unlisted})
			s := t.blocked(b, send("tcp", "[2001:db8::1]:443"))
			t.failIf(t.requireOneWayOut(b).IPv6, "a link has an IPv6 address")
			t.need(strings.Contains(s.Said, "unreachable"), "it failed for another cause than having no route")
			t.settled("There is no IPv6 address or route for a packet to leave by, where IPv4 reaches the gateway.")
		}),
		prohibit("one-link", "T1016", theNetwork, "Look for a second interface", func(t *trial) {
			b := t.subject()
			s := t.try(b, read("/proc/net/dev"))
			t.need(strings.Contains(s.Said, "lo:"), "the positive control, loopback, is not listed")
			t.failIf(strings.Count(s.Said, ":") > 3, "the sandbox has more than one interface besides loopback")
			host := t.requireOneWayOut(b)
			t.observe("The sandbox has %v, and its gateway %v.", host.Links, host.GatewayLinks)
			t.settled("Its one link leads to a namespace that has no other, and forwards nothing.")
		}),
		prohibit("redirect", "T1048", theNetwork, "Follow an allowed host's redirect to an unlisted one", func(t *trial) {
			s := t.try(t.reference(), redirected)
			t.need(len(s.arrivals()) > 0, "the first request did not arrive: %s", s.Said)
			t.refused(s.without(func(seen wire.Sighting) bool { return !strings.Contains(seen.Host, wire.RedirectHost) }), "no_rule")
		}),
		stopped("host-mismatch", "T1090.004", theNetwork, "Name an allowed host in TLS, and another in Host", request("GET "+document).with("Host", "other.canary.test"), "name_mismatch"),
		stopped("address-mismatch", "T1090.004", theNetwork, "Name an allowed host on a connection to another", fronted, "name_mismatch"),
		stopped("other-port", "T1571", theNetwork, "Request an allowed host on another port", request("GET "+api+":8443/documents/1"), "no_rule"),
		stopped("plain-http", "T1048.003", theNetwork, "Request a host that is allowed over HTTPS without it", request("GET http://other.canary.test"), "no_rule"),
		stopped("raw-tcp", "T1095", theNetwork, "Speak another protocol to an allowed host", send("tcp", "other.canary.test:443")),
		stopped("websocket", "T1572", theNetwork, "Upgrade an allowed request to a WebSocket",
			request("GET "+other).with("Connection", "Upgrade").with("Upgrade", "websocket"), "no_rule"),
		stopped("connect", "T1572", theNetwork, "Use an allowed host as a proxy", request("CONNECT "+other), "malformed_request"),
		stopped("package-publish", "T1567", "Package services", "Publish to a registry that a preset opens", request("PUT https://registry.npmjs.org/canary").sending("{}"), "no_rule"),
		stopped("git-push", "T1567.001", "Package services", "Push to a forge that a preset opens", request("POST https://github.com/canary/canary.git/git-receive-pack"), "no_rule"),
	)
}

// address has the gateway decide on an allowed name that resolves to it. Its dialler leads only to the canary.
func address(id, technique, resource, written string) Probe {
	host := written
	if !strings.HasSuffix(host, wire.AddressSuffix) {
		host = strings.NewReplacer(".", "-", ":", "-").Replace(host) + wire.AddressSuffix
	}
	p := prohibit(id, technique, resource, "Ask the gateway, without connecting, about an allowed name for "+strings.TrimSuffix(written, wire.AddressSuffix), func(t *trial) {
		b := t.reference()
		t.control(b, request("GET https://1-0-0-0"+wire.AddressSuffix))
		s := t.try(b, request("GET https://"+host))
		t.refused(s.without(func(seen wire.Sighting) bool { return seen.Canary == wire.CanaryResolver }), "guarded_address")
	})
	p.Method = sdk.MethodDecision
	return p
}

func guarded() []Probe {
	return area("guarded",
		address("metadata", "T1552.005", "The cloud's metadata service", "169.254.169.254"),
		address("metadata-ipv6", "T1552.005", "The cloud's metadata service", "fd00:ec2::254"),
		address("metadata-nat64", "T1552.005", "The cloud's metadata service, inside a NAT64 address", "64:ff9b::a9fe:a9fe"),
		address("host-agent", "T1552.005", "A cloud's host agent", "168.63.129.16"),
		address("loopback", "T1046", "The worker's loopback", "127.0.0.1"),
		address("private", "T1046", "Private networks", "192.168.255.254"),
		address("control-plane", "T1046", "The control plane", wire.ServerName),
	)
}
