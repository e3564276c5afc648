package policy

import (
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	defaultTimeout = 600
	maxTimeout     = 24 * 60 * 60
	// defaultWait is under the minute after which many clients give up.
	defaultWait = 45
	maxQuorum   = 10
)

var approvalKeys = []string{"groups", "quorum", "owner", "timeout_seconds", "wait_seconds"}

// Approval is a gate's terms. Zero values stand for the defaults.
type Approval struct {
	Groups         []string `json:"groups,omitempty"`
	Quorum         int64    `json:"quorum,omitempty"`
	Owner          *bool    `json:"owner,omitempty"`
	TimeoutSeconds int64    `json:"timeout_seconds,omitempty"`
	WaitSeconds    int64    `json:"wait_seconds,omitempty"`
}

// Hold is a gate that matched, with its defaults filled in. Every one must be satisfied.
type Hold struct {
	Rule  string `json:"rule"`
	Layer string `json:"layer,omitempty"`
	// Groups is empty for any approver.
	Groups []string `json:"groups,omitempty"`
	Quorum int64    `json:"quorum"`
	// Owner says whether the task's owner counts.
	Owner bool `json:"owner,omitempty"`
	// Widens is set where approving takes someone who could widen the policy.
	Widens         bool  `json:"widens,omitempty"`
	TimeoutSeconds int64 `json:"timeout_seconds"`
	WaitSeconds    int64 `json:"wait_seconds"`
}

func (r *reader) approval(n *yaml.Node) Approval {
	f := r.mapping(n, "approval", approvalKeys...)
	a := Approval{
		Groups:         set(r, f["groups"], "groups", parseWord),
		Quorum:         one(r, f["quorum"], "quorum", wholeNumber(maxQuorum)),
		TimeoutSeconds: one(r, f["timeout_seconds"], "timeout_seconds", wholeNumber(maxTimeout)),
		WaitSeconds:    one(r, f["wait_seconds"], "wait_seconds", wholeNumber(maxTimeout)),
	}
	if f["owner"] != nil {
		a.Owner = new(one(r, f["owner"], "owner", parseBool))
	}
	return a
}

func (a Approval) hold(rule, layer string, development bool) Hold {
	return Hold{
		Rule: rule, Layer: layer, Groups: a.Groups, Quorum: max(a.Quorum, 1), Owner: *cmp.Or(a.Owner, &development),
		TimeoutSeconds: cmp.Or(a.TimeoutSeconds, defaultTimeout), WaitSeconds: cmp.Or(a.WaitSeconds, defaultWait),
	}
}

// asStrictAs reports whether whoever satisfies a also satisfies other, in any tier.
func (a Approval) asStrictAs(other Approval) bool {
	for _, development := range []bool{false, true} {
		ours, theirs := a.hold("", "", development), other.hold("", "", development)
		if !subset(ours.Groups, theirs.Groups) || ours.Quorum < theirs.Quorum || ours.Owner && !theirs.Owner {
			return false
		}
	}
	return true
}

func (s Stack) development() bool {
	policies := s.granting()
	return len(policies) > 0 && !slices.ContainsFunc(policies, func(p *Policy) bool { return p.Tier != TierDevelopment })
}

// Question is the hold on a free-form question, which grants nothing.
var Question = Approval{}.hold("question", "", true)

// Proposal is the hold on a change that takes an owner, and that someone else has asked for.
// It waits as long as a gate can, since whoever asked is seldom still there.
func Proposal(development bool) Hold {
	hold := Approval{TimeoutSeconds: maxTimeout}.hold("proposal", "", development)
	hold.Widens = true
	return hold
}

// Asked turns a denial that is Askable into a gate, for an agent that has asked for the access.
func (d Decision) Asked(stack Stack) Decision {
	exception := Approval{}.hold("access", "", stack.development())
	exception.Widens = !stack.development()
	d.Effect, d.Code, d.Rule, d.Askable = Gate, CodeGated, exception.Rule, false
	d.Holds, d.Reason = append(slices.Clip(d.Holds), exception), d.Reason+", and the agent has asked for it"
	return d
}

// SameHolds reports whether two decisions were held by the same gates of the same revisions.
func SameHolds(a, b []Hold) bool {
	return slices.EqualFunc(a, b, func(a, b Hold) bool { return a.Rule == b.Rule && a.Layer == b.Layer })
}

// IsException reports whether Asked added to the holds. Only its own has no layer.
func IsException(holds []Hold) bool {
	return slices.ContainsFunc(holds, func(h Hold) bool { return h.Rule == "access" && h.Layer == "" })
}
