package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

type network struct {
	egressOptions
	AllowPublicTraffic *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

type egressOptions struct {
	AllowOut    []string                   `json:"allowOut,omitempty"`
	DenyOut     []string                   `json:"denyOut,omitempty"`
	Rules       map[string][]hostRule      `json:"rules,omitempty"`
	EgressProxy map[string]json.RawMessage `json:"egressProxy,omitempty"`
}

type hostRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// egress is what network options come to.
type egress struct {
	// hosts are all that can be reached, if it is bounded.
	bounded bool
	hosts   []string
	headers []sessions.InjectedHeader
}

func everywhere(addresses string) bool { return addresses == "0.0.0.0/0" || addresses == "::/0" }

func (s settings) egress() (e egress, err error) {
	n := s.Network
	switch {
	case n.EgressProxy != nil:
		return e, unsupported("network.egressProxy", "the operator can set gateway.proxy")
	case len(n.HTTPSPorts) > 0:
		return e, unsupported("network.httpsPorts", "serve plain HTTP in the sandbox")
	case n.MaskRequestHost != "" && !httpguts.ValidHostHeader(maskedHost(n.MaskRequestHost, "1")):
		return e, problem.Invalid("network.maskRequestHost", "is not a host")
	case slices.ContainsFunc(n.DenyOut, func(addresses string) bool { return !everywhere(addresses) }):
		return e, unsupported("network.denyOut", "sandboxes reach names and never addresses, so deny all traffic, and list hosts in allowOut")
	case len(n.AllowOut) > 100:
		return e, problem.Invalid("network.allowOut", "has more than 100 entries")
	}
	e.bounded = !slices.Contains(n.AllowOut, "0.0.0.0/0") && (len(n.AllowOut)+len(n.DenyOut) > 0 || is(s.AllowInternetAccess, false))
	for _, entry := range slices.DeleteFunc(slices.Clone(n.AllowOut), everywhere) {
		host, err := policy.CanonicalHostPattern(entry)
		if err != nil {
			return e, unsupported("network.allowOut", fmt.Sprintf("it takes host names, and %.100q is none: %v", entry, err))
		}
		e.hosts = append(e.hosts, host)
	}
	e.headers, err = injectedHeaders(n.Rules)
	return e, err
}

var secretReference = regexp.MustCompile(`\$\{e2b\.secrets\.([^{}]+)\}$`)

func injectedHeaders(rules map[string][]hostRule) (headers []sessions.InjectedHeader, _ error) {
	for _, host := range slices.Sorted(maps.Keys(rules)) {
		for _, rule := range rules[host] {
			for _, name := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				header := sessions.InjectedHeader{Host: host, Name: name, Text: rule.Transform.Headers[name]}
				if found := secretReference.FindStringSubmatch(header.Text); found != nil {
					header.Text, header.Secret = strings.TrimSuffix(header.Text, found[0]), found[1]
				}
				if strings.Contains(header.Text, "${e2b.") {
					return nil, unsupported("network.rules", "a header can hold one secret, at its end")
				}
				headers = append(headers, header)
			}
		}
	}
	return sessions.CheckInjected(headers)
}

// narrowing is empty if there is no bound. It passes what E2B's own filter by name does: ports 80 and 443.
func (e egress) narrowing() string {
	if !e.bounded {
		return ""
	}
	rules := []map[string]any{{"name": "e2b-no-internet", "effect": policy.Deny, "host": "*"}}
	if len(e.hosts) > 0 {
		schemes := []string{"http", "https"}
		rules = []map[string]any{
			{"name": "e2b-allow-out", "effect": policy.Allow, "hosts": e.hosts, "schemes": schemes, "encoded_slashes": true},
			{"name": "e2b-allow-out-sockets", "effect": policy.Allow, "hosts": e.hosts, "schemes": schemes, "protocol": "websocket"},
			{"name": "e2b-allow-out-tls", "effect": policy.Allow, "hosts": e.hosts, "protocol": "tls"},
		}
	}
	document, _ := json.Marshal(map[string]any{"rules": rules})
	return string(document)
}

// covers reports whether all that other can reach, e can.
func (e egress) covers(other egress) bool {
	return !e.bounded || (other.bounded && !slices.ContainsFunc(other.hosts, func(host string) bool {
		return !slices.ContainsFunc(e.hosts, func(pattern string) bool { return pattern == host || policy.MatchHost(pattern, host) })
	}))
}

func (c call) updateNetwork(asked struct {
	egressOptions
	AllowInternetAccess *bool `json:"allow_internet_access"`
}) (any, error) {
	done, err := c.turns.Take(c.ctx, "network "+c.caller.TenantID+c.sessionID, 1)
	if err != nil {
		return nil, err
	}
	defer done()
	if _, err := c.liveSession(); err != nil {
		return nil, err
	}
	current, errCurrent := c.settingsOf(c.sessionID)
	before, errBefore := current.egress()
	current.Network.egressOptions, current.AllowInternetAccess = asked.egressOptions, asked.AllowInternetAccess
	after, err := current.egress()
	// Whoever may end a session may narrow it, and nobody else may change what is noted of it.
	if err := cmp.Or(c.caller.Require(sdk.ActionSessionsDelete), errCurrent, errBefore, err); err != nil {
		return nil, err
	} else if !before.covers(after) {
		return nil, problem.New(sdk.CodeForbidden, "a running sandbox's network only narrows, and an option that is left out is cleared; create another sandbox to reach more")
	}
	// The narrowing comes first, and is noted whatever follows, since it cannot be undone.
	if !after.covers(before) {
		rollout, failed := c.sessions.Narrow(c.ctx, c.caller, c.sessionID, []byte(after.narrowing()))
		if failed != nil {
			return nil, failed
		}
		err = applied(rollout, nil)
	}
	// Even if the note has the same headers, since the session's are what count.
	rollout, failed := c.sessions.InjectHeaders(c.ctx, c.caller, c.sessionID, after.headers)
	if failed != nil {
		kept, _ := c.settingsOf(c.sessionID)
		current.Network.Rules = kept.Network.Rules
	}
	return nil, cmp.Or(err, applied(rollout, failed), c.rememberSettings(c.sessionID, current))
}

// applied fails unless the workers have confirmed a change.
func applied(rollout *sdk.Rollout, err error) error {
	if err == nil && !rollout.Applied {
		return problem.New(sdk.CodeWorkerUnavailable, "the change is saved, but the sandbox's worker has not confirmed it")
	}
	return err
}

// shown hides the text of injected headers, which is often a credential.
func (n network) shown() network {
	for _, rules := range n.Rules {
		for _, rule := range rules {
			for name, value := range rule.Transform.Headers {
				rule.Transform.Headers[name] = cmp.Or(secretReference.FindString(value), "(hidden)")
			}
		}
	}
	return n
}
