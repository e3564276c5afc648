package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// How a trigger kills, and what.
const (
	KillQuarantine = "quarantine"
	KillDestroy    = "destroy"
	KillSession    = "session"
	KillTask       = "task"
)

var (
	triggerKeys = []string{"after", "mode", "scope"}
	severities  = []string{"low", "medium", "high"}
	// Detections names the rules that raise a finding about a session.
	Detections = strings.Fields(`agent_tampering budget_exhausted credential_search decoy_used denial_burst escape_attempt
		log_tampering metadata_probe privilege_escalation runtime_probe trace_evasion`)
)

// Trigger kills without waiting for a person.
type Trigger struct {
	// After names detections, or the least severity of any.
	After []string `json:"after"`
	Mode  string   `json:"mode"`
	Scope string   `json:"scope"`
}

func (r *reader) triggers(list *yaml.Node) (triggers []Trigger) {
	for _, n := range r.sequence(list, "kill") {
		f := r.mapping(n, "a kill", triggerKeys...)
		if f["after"] == nil {
			r.faultAt(n.Line, "after is missing; name findings or a severity, as in {after: [decoy_used, high]}")
		}
		triggers = append(triggers, Trigger{
			After: set(r, f["after"], "after", oneOf(slices.Concat(severities, Detections)...)),
			Mode:  cmp.Or(one(r, f["mode"], "mode", oneOf(KillQuarantine, KillDestroy)), KillQuarantine),
			Scope: cmp.Or(one(r, f["scope"], "scope", oneOf(KillSession, KillTask)), KillSession),
		})
	}
	slices.SortFunc(triggers, func(a, b Trigger) int { return cmp.Compare(string(encode(a)), string(encode(b))) })
	return triggers
}

// KillFor returns the widest and hardest kill that any layer asks for after a finding, and that layer.
func KillFor(stack Stack, detection, severity string) (kill Trigger, layer string) {
	fires := slices.Concat([]string{detection}, severities[:slices.Index(severities, severity)+1])
	kill = Trigger{Mode: KillQuarantine, Scope: KillSession}
	for _, l := range stack {
		for _, trigger := range l.Policy.Kill {
			if !slices.ContainsFunc(trigger.After, func(cause string) bool { return slices.Contains(fires, cause) }) {
				continue
			}
			if layer = l.Name; trigger.Mode == KillDestroy {
				kill.Mode = KillDestroy
			}
			if trigger.Scope == KillTask {
				kill.Scope = KillTask
			}
		}
	}
	return kill, layer
}

func (c *Changes) triggers(before, after []Trigger) {
	if string(encode(before)) == string(encode(after)) {
		return
	}
	c.add(slices.ContainsFunc(before, func(old Trigger) bool {
		return !slices.ContainsFunc(after, func(t Trigger) bool { return t.Mode == old.Mode && t.Scope == old.Scope && subset(old.After, t.After) })
	}), "what kills a session changes")
}
