package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Summary says in sentences what an agent under a policy is able to do.
type Summary struct {
	// Discover is what it finds in its sandbox, Reach where it can connect, and Do what it can ask there.
	Discover []string `json:"discover"`
	Reach    []string `json:"reach"`
	Do       []string `json:"do"`
}

// Summarize takes the hosts of each secret, by name, if they are known.
func Summarize(p *Policy, secretHosts map[string][]string) Summary {
	s := Summary{Discover: []string{"files as an ordinary user"}, Reach: []string{}, Do: []string{}}
	if p.Sandbox.Root {
		s.Discover[0] = "every file, as root"
	}
	for _, use := range p.Secrets {
		s.Discover = append(s.Discover, fmt.Sprintf("a placeholder for secret %q in $%s, filled in for %s",
			use.Name, use.Env, listOr(secretHosts[use.Name], "the secret's own hosts")))
	}
	if p.Audits() {
		s.Reach = append(s.Reach, "any public host, because audit mode denies nothing")
	}
	s.Do = append(s.Do, "write to "+listOr(p.Sandbox.Writable, "any directory that its account may"))
	for _, r := range p.index.rules {
		switch r.Effect {
		case Allow:
			for _, host := range r.Hosts {
				s.Reach = append(s.Reach, host+" over "+r.transport())
			}
			line := fmt.Sprintf("%s (%s, enforced at %s level)", r.describe(), r.title(), levels[r.depth()])
			if len(r.Marks) > 0 {
				line += ", which marks the task " + strings.Join(r.Marks, ", ")
			}
			s.Do = append(s.Do, line)
		case Deny:
			s.Do = append(s.Do, fmt.Sprintf("never %s (%s)", r.describe(), r.title()))
		default:
			s.Do = append(s.Do, fmt.Sprintf("only with approval: %s (%s)", r.describe(), r.title()))
		}
	}
	s.Reach = sortedSet(s.Reach)
	return s
}

func (r *Rule) transport() string {
	way := strings.Join(r.allowedSchemes(), " or ")
	if uninspected(r.Protocol) {
		way = "uninspected " + r.Protocol
	} else if r.Protocol == ChannelWebSocket {
		way += " WebSockets"
	}
	return way + r.onPorts()
}

func (r *Rule) onPorts() string {
	if len(r.Ports) == 0 {
		return ""
	}
	ports := make([]string, len(r.Ports))
	for i, port := range r.Ports {
		ports[i] = strconv.Itoa(int(port))
	}
	return " on port " + strings.Join(ports, ", ")
}

// describe names the requests that a rule matches.
func (r *Rule) describe() string {
	what := listOr(r.Methods, "any request")
	if r.channel() != ChannelHTTP {
		what = r.Protocol + " connections"
	}
	what += " to " + strings.Join(r.Hosts, ", ") + r.onPorts()
	if len(r.Schemes) > 0 {
		what += " over " + strings.Join(r.Schemes, " or ")
	}
	if len(r.Paths) > 0 {
		what += " at " + strings.Join(r.Paths, ", ")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		what += " with " + key + "=" + strings.Join(r.Query[key], "|")
	}
	if r.MCP != nil {
		what += " for MCP " + strings.Join(slices.Concat(r.MCP.Tools, r.MCP.Methods), ", ")
	} else if r.any() {
		what += " for " + r.Selectors.flow()
	}
	if r.When != "" {
		what += " when " + strings.Join(strings.Fields(r.When), " ")
	}
	if r.hasCredential() {
		return "requests to " + strings.Join(r.Hosts, ", ") + " (the rest looks like a credential)"
	}
	return what
}
