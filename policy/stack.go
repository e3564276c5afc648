package policy

import "slices"

// Layer is a policy under the name that decisions give it.
type Layer struct {
	Name   string
	Policy *Policy
	// Limit marks a ceiling or a narrowing, which only ever takes away.
	Limit bool
}

func (l Layer) limits() bool { return l.Limit || l.Policy != nil && l.Policy.limit }

// Stack is the layers that a request must all pass.
type Stack []Layer

// granting returns the policies that can grant anything: none, if a layer is missing its own.
func (s Stack) granting() (policies []*Policy) {
	for _, layer := range s {
		if layer.Policy == nil {
			return nil
		}
		if !layer.limits() {
			policies = append(policies, layer.Policy)
		}
	}
	return policies
}

// ChannelFor says how to treat a new connection, which must then still be decided.
// It is inspected unless every granting layer has a rule to the contrary.
func ChannelFor(s Stack, host string, port uint16) string {
	policies := s.granting()
	for _, channel := range []string{ChannelTCP, ChannelTLS} {
		request := Request{Channel: channel, Host: host, Port: port}
		if len(policies) > 0 && !slices.ContainsFunc(policies, func(p *Policy) bool { return !p.reaches(&request) }) {
			return channel
		}
	}
	return ChannelHTTP
}

// reaches reports whether any allow rule has the request's destination.
func (p *Policy) reaches(request *Request) bool {
	for _, ids := range p.index.forHost(request.Host) {
		for _, id := range ids {
			if r := p.index.rules[id]; r.Effect == Allow && r.missesDestination(request) == "" {
				return true
			}
		}
	}
	return false
}

// Hosts returns the host patterns that granting layers allow on a channel.
func (s Stack) Hosts(channel string) (patterns []string) {
	for _, p := range s.granting() {
		for _, rule := range p.Rules {
			if rule.Effect == Allow && rule.channel() == channel {
				patterns = append(patterns, rule.Hosts...)
			}
		}
	}
	return sortedSet(patterns)
}

// Budgets returns the tightest of each budget.
func (s Stack) Budgets() (tightest Budgets) {
	for _, layer := range s {
		if layer.Policy == nil {
			continue
		}
		own := layer.Policy.Budgets
		for i, amount := range own.amounts() {
			if least := tightest.amounts()[i]; *least == 0 || *amount != 0 && *amount < *least {
				*least = *amount
			}
		}
	}
	return tightest
}

var budgetKeys = []string{"requests", "bytes_out", "bytes_per_second", "connections", "tokens"}

// amounts is in the order of budgetKeys.
func (b *Budgets) amounts() []*int64 {
	return []*int64{&b.Requests, &b.BytesOut, &b.BytesPerSecond, &b.Connections, &b.Tokens}
}

// Secrets returns those that every granting layer lists, under the first one's variables.
func (s Stack) Secrets() []SecretUse {
	policies := s.granting()
	if len(policies) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(policies[0].Secrets), func(use SecretUse) bool {
		return slices.ContainsFunc(policies, func(p *Policy) bool { return !p.usesSecret(use.Name) })
	})
}

func (p *Policy) usesSecret(name string) bool {
	return slices.ContainsFunc(p.Secrets, func(use SecretUse) bool { return use.Name == name })
}
