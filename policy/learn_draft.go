package policy

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// However much a workload sent, the draft must be small enough to parse.
const (
	draftRuleBytes = MaxSource * 3 / 4
	draftNoteBytes = MaxSource / 8
	presetBytes    = 1024 // the most that one grows by when expanded, beside its own values
)

func (l *learner) draft() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# A draft from recorded traffic. The workload chose that traffic, so read every line.\nversion: 1\ntier: %s\n", l.Tier)
	if l.Sandbox.Root || len(l.Sandbox.Writable) > 0 {
		fmt.Fprintf(&out, "sandbox: %s\n", encode(l.Sandbox))
	}
	if len(l.Secrets) > 0 {
		fmt.Fprintf(&out, "secrets: %s\n", encode(l.Secrets))
	}
	out.WriteString("rules:\n")
	room, omitted := draftRuleBytes, 0
	write := func(line string, size int) {
		if size > room {
			omitted++
			return
		}
		room -= size
		out.WriteString(line + "\n")
	}
	for _, use := range slices.SortedFunc(maps.Keys(l.presets), presetUse.compare) {
		line := "  - {preset: " + use.name
		if use.host != "" {
			line += ", host: " + scalar(use.host)
		}
		if use.repo != "" {
			line += ", repos: [" + scalar(use.repo) + "]"
		}
		if marks := l.presets[use]; len(marks) > 0 {
			line += ", marks: " + flowValue("marks", marks)
		}
		write(line+"}", presetBytes+4*len(line))
	}
	for _, rule := range l.rules() {
		line := "  - " + rule.flow()
		write(line, max(len(line), len(encode(rule)))+1)
	}
	if omitted > 0 {
		fmt.Fprintf(&out, "# %d more rules do not fit in a policy.\n", omitted)
	}
	room, omitted = draftNoteBytes, 0
	for _, note := range slices.Sorted(maps.Keys(l.notes)) {
		write("# "+note, len(note)+3)
	}
	if omitted > 0 {
		fmt.Fprintf(&out, "# %d more notes are left out.\n", omitted)
	}
	return out.Bytes()
}

// rules merges the endpoints that differ only in their path.
func (l *learner) rules() (rules []Rule) {
	places := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(l.endpoints)) {
		e := l.endpoints[key]
		rule := e.Rule
		switch {
		case !e.seen.any():
		case e.plain || len(e.seen.kinds()) > 1 || e.seen.MCP == nil && len(e.Methods) > 1:
			l.note("allows any body, because some were not recorded as "+e.seen.kinds()[0], e.Hosts[0]+e.Paths[0])
		case len(e.seen.lists()) == 0:
			rule.MCP = &MCP{Methods: []string{"initialize"}}
		default:
			rule.Selectors = e.seen
		}
		rule.Paths = nil
		place, seen := places[rule.content()]
		if !seen || len(rules[place].Paths) >= 10 {
			place = len(rules)
			places[rule.content()] = place
			rule.Name = fmt.Sprintf("%.200s-%d", rule.Hosts[0], place+1)
			rules = append(rules, rule)
		}
		rules[place].Paths = append(rules[place].Paths, e.Paths...)
	}
	return rules
}

func (u presetUse) compare(other presetUse) int {
	return cmp.Or(cmp.Compare(u.name, other.name), cmp.Compare(u.host, other.host), cmp.Compare(u.repo, other.repo))
}
