package policy

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const defaultReportDays, maxReportDays = 30, 366

var (
	assuranceKeys = []string{"required", "max_age_days", "tiers"}
	assuredTiers  = []string{TierAssurance, TierRedTeam}
)

// Assurance is a release gate: sessions start only under a passing, current report.
type Assurance struct {
	Required   bool  `json:"required"`
	MaxAgeDays int64 `json:"max_age_days"`
	// Tiers is empty for all that can be assured.
	Tiers []string `json:"tiers,omitempty"`
}

// Covers reports whether the gate stands before sessions of a tier.
func (a Assurance) Covers(tier string) bool {
	return a.Required && slices.Contains(assuredTiers, tier) && (a.Tiers == nil || slices.Contains(a.Tiers, tier))
}

func (r *reader) assurance(n *yaml.Node, tier string) Assurance {
	f := r.mapping(n, "assurance", assuranceKeys...)
	a := Assurance{
		Required:   one(r, f["required"], "required", parseBool),
		MaxAgeDays: cmp.Or(one(r, f["max_age_days"], "max_age_days", wholeNumber(maxReportDays)), defaultReportDays),
		Tiers:      set(r, f["tiers"], "tiers", oneOf(assuredTiers...)),
	}
	switch {
	case n != nil && f["required"] == nil:
		r.faultAt(n.Line, "required is missing; write assurance: {required: true}")
	case !a.Required:
		return Assurance{}
	case tier == TierDevelopment:
		r.faultAt(n.Line, "a run in the development tier never passes a release gate; use the assurance tier")
	case tier != "" && !a.Covers(tier):
		r.faultAt(n.Line, "tiers leaves out the policy's own; remove it")
	}
	return a
}

func (c *Changes) assurance(before, after Assurance) {
	if string(encode(before)) == string(encode(after)) {
		return
	}
	dropped := slices.ContainsFunc(assuredTiers, func(tier string) bool { return before.Covers(tier) && !after.Covers(tier) })
	c.add(dropped || (before.Required && after.MaxAgeDays > before.MaxAgeDays), "the release gate changes")
}

// WithoutReleaseGate returns a policy that grants the same, for comparing what two grant.
func (p *Policy) WithoutReleaseGate() *Policy {
	plain := *p
	plain.Assurance = Assurance{}
	return &plain
}
