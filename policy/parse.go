package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxAmount   = 1<<53 - 1 // the most that all JSON readers keep exact
	maxWritable = 8
)

var (
	documentKeys = []string{"$schema", "version", "tier", "mode", "purposes", "sandbox", "secrets", "images", "volumes", "ports", "rules", "gates", "steps", "kill", "assurance", "budgets"}
	sandboxKeys  = []string{"root", "writable"}
)

// Parse reads a policy from YAML or JSON. Its error is Faults.
func Parse(file string, source []byte) (*Policy, error) {
	return parse(file, source, false, Document{})
}

// ParseLimit reads a ceiling or a narrowing. One with no allow rule takes away
// only what it names; otherwise nothing passes but what its allow rules match.
func ParseLimit(file string, source []byte) (*Policy, error) {
	return parse(file, source, true, Document{})
}

func parse(file string, source []byte, limit bool, extra Document) (*Policy, error) {
	r := &reader{file: file}
	root := r.load(source)
	if root == nil {
		return nil, r.err()
	}
	f := r.mapping(root, "a policy", documentKeys...)
	if root.Kind != yaml.MappingNode {
		return nil, r.err()
	}
	if limit {
		for _, key := range []string{"mode", "purposes", "sandbox", "secrets"} {
			if f[key] != nil {
				r.faultAt(f[key].Line, "a ceiling or narrowing cannot set %s; move it to the policy", key)
			}
		}
	} else {
		if f["version"] == nil {
			r.faultAt(root.Line, "version is missing; add `version: 1`")
		}
		if f["tier"] == nil {
			r.faultAt(root.Line, "tier is missing; add `tier:` with one of %s", strings.Join(Tiers, ", "))
		}
	}
	lines := map[string]int{}
	for key, n := range f {
		lines[key] = n.Line
	}
	d := r.document(f, lines)
	d.Rules = append(d.Rules, extra.Rules...)
	// A preset can bring gates.
	isGate := func(rule Rule) bool { return rule.Effect == "" }
	d.Gates = append(d.Gates, slices.DeleteFunc(slices.Clone(d.Rules), func(rule Rule) bool { return !isGate(rule) })...)
	d.Rules = slices.DeleteFunc(d.Rules, isGate)
	if !limit { // where none and an empty list are the same
		d.Ports, d.Volumes = normalGrants(append(extra.Ports, d.Ports...)), normalGrants(append(extra.Volumes, d.Volumes...))
	}
	d.Rules, d.Gates = r.order(d.Rules), r.order(d.Gates)
	r.checkTier(&d, lines["mode"])
	if err := r.err(); err != nil {
		return nil, err
	}
	p := compile(d, limit)
	if p.lines = lines; len(p.canonical) > MaxSource {
		r.faultAt(root.Line, "with presets and aliases written out, the policy is larger than 256 KiB; merge rules with lists of hosts and paths")
		return nil, r.err()
	}
	return p, nil
}

func (r *reader) document(f fields, lines map[string]int) Document {
	d := Document{
		Version:  1,
		Tier:     one(r, f["tier"], "tier", oneOf(Tiers...)),
		Purposes: set(r, f["purposes"], "purposes", parseName),
		Secrets:  r.secrets(f["secrets"], lines),
		Steps:    r.steps(f["steps"]),
		Kill:     r.triggers(f["kill"]),
	}
	d.Images, d.Volumes, d.Ports = r.images(f["images"]), r.volumes(f["volumes"]), r.ports(f["ports"], d.Tier)
	d.Assurance = r.assurance(f["assurance"], d.Tier)
	r.text(f["$schema"], "$schema") // for editors
	one(r, f["version"], "version", oneOf("1"))
	if one(r, f["mode"], "mode", oneOf(ModeEnforce, ModeAudit)) == ModeAudit {
		d.Mode = ModeAudit
	}
	d.Sandbox = r.sandbox(r.mapping(f["sandbox"], "sandbox", sandboxKeys...), lines)
	budgets := r.mapping(f["budgets"], "budgets", budgetKeys...)
	for i, amount := range d.Budgets.amounts() {
		*amount = one(r, budgets[budgetKeys[i]], budgetKeys[i], wholeNumber(maxAmount))
	}
	for _, n := range r.sequence(f["rules"], "rules") {
		d.Rules = append(d.Rules, r.rules(n)...)
	}
	for _, n := range r.sequence(f["gates"], "gates") {
		d.Gates = append(d.Gates, r.rule(n, r.mapping(n, "a gate", gateKeys...), ""))
	}
	return d
}

// order sorts by name, so that the order in the file never shows in a decision.
func (r *reader) order(rules []Rule) []Rule {
	slices.SortStableFunc(rules, func(a, b Rule) int { return cmp.Compare(a.Name, b.Name) })
	var kept []Rule
	for _, rule := range rules {
		if last := len(kept) - 1; last < 0 || kept[last].Name != rule.Name {
			kept = append(kept, rule)
		} else if kept[last].content() != rule.content() {
			r.faultAt(max(rule.line, kept[last].line), "there are two of %s; rename one", rule.title())
		}
	}
	return kept
}

// content is the same for rules that differ only in name.
func (r Rule) content() string {
	r.Name = ""
	return string(encode(r))
}
