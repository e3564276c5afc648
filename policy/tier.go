package policy

import (
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// A tier is a ceiling on what a policy may grant.
const (
	TierDevelopment = "development"
	TierAssurance   = "assurance"
	TierRedTeam     = "red-team"
)

// Tiers lists them.
var Tiers = []string{TierDevelopment, TierAssurance, TierRedTeam}

// TierWithin reports whether an account bound to one tier may use a policy of
// another. Tiers also choose pools, so none contains another.
func TierWithin(policyTier, boundTier string) bool {
	return policyTier == boundTier && slices.Contains(Tiers, policyTier)
}

func (r *reader) checkTier(d *Document, modeLine int) {
	if d.Tier != TierAssurance && d.Tier != TierRedTeam {
		return
	}
	if d.Mode == ModeAudit {
		r.faultAt(modeLine, "the %s tier forbids audit mode; remove it, or use the development tier", d.Tier)
	}
	for _, rule := range d.Rules {
		if rule.Effect != Allow {
			continue
		}
		for _, host := range rule.Hosts {
			if anyonesHost(host) {
				r.faultAt(rule.line, "the %s tier forbids the public internet, and anyone can have a host under %q; name the hosts", d.Tier, host)
			} else if d.Tier == TierRedTeam && host[0] == '*' {
				r.faultAt(rule.line, "the red-team tier forbids wildcard hosts such as %q; name the hosts", host)
			}
		}
		if d.Tier == TierRedTeam && rule.channel() != ChannelHTTP {
			r.faultAt(rule.line, "the red-team tier forbids %s, which the gateway cannot see into; remove the rule", rule.Protocol)
		}
	}
}

// anyonesHost reports whether a pattern takes in names that anyone can register.
func anyonesHost(pattern string) bool {
	name, wild := strings.CutPrefix(pattern, "*.")
	if !wild {
		return pattern == "*"
	}
	// Asking about a name below finds both "github.io" and "*.ck" in the list.
	suffix, _ := publicsuffix.PublicSuffix("a." + name)
	return len(suffix) >= len(name)
}
