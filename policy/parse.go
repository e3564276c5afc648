package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxAmount = 1<<53 - 1 // the most that all JSON readers keep exact

var (
	documentKeys = []string{"$schema", "version", "tier", "mode", "purposes", "sandbox", "secrets", "rules", "gates", "budgets"}
	wordPattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}$`)
	envPattern   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
)

// Parse reads a policy from YAML or JSON. Its error is Faults.
func Parse(file string, source []byte) (*Policy, error) { return parse(file, source, false, nil) }

// ParseLimit reads a ceiling or a narrowing. One with no allow rule takes away
// only what it names; otherwise nothing passes but what its allow rules match.
func ParseLimit(file string, source []byte) (*Policy, error) { return parse(file, source, true, nil) }

func parse(file string, source []byte, limit bool, extra []Rule) (*Policy, error) {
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
			r.faultAt(root.Line, "tier is missing; add `tier:` with one of %s", strings.Join(tiers, ", "))
		}
	}
	lines := map[string]int{}
	for key, n := range f {
		lines[key] = n.Line
	}
	d := r.document(f, lines)
	d.Rules = append(d.Rules, extra...)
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
		Tier:     one(r, f["tier"], "tier", oneOf(tiers...)),
		Purposes: set(r, f["purposes"], "purposes", parseText),
		Secrets:  r.secrets(f["secrets"], lines),
	}
	r.text(f["$schema"], "$schema") // for editors
	one(r, f["version"], "version", oneOf("1"))
	if one(r, f["mode"], "mode", oneOf(ModeEnforce, ModeAudit)) == ModeAudit {
		d.Mode = ModeAudit
	}
	sandbox := r.mapping(f["sandbox"], "sandbox", "root", "writable")
	d.Sandbox = Sandbox{one(r, sandbox["root"], "root", parseBool), set(r, sandbox["writable"], "writable", parseWritable)}
	for i, dir := range d.Sandbox.Writable {
		if slices.ContainsFunc(d.Sandbox.Writable[:i], func(other string) bool { return within(dir, other) }) {
			r.faultAt(sandbox["writable"].Line, "writable: %.100q is inside another of these directories; remove it", dir)
		}
	}
	if root := sandbox["root"]; root != nil {
		lines["root"] = root.Line
	}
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

func (r *reader) secrets(list *yaml.Node, lines map[string]int) (uses []SecretUse) {
	taken := map[string]bool{}
	for _, n := range r.sequence(list, "secrets") {
		f := fields{"name": n}
		if n.Kind != yaml.ScalarNode {
			f = r.mapping(n, "a secret", "name", "env")
		}
		if f["name"] == nil {
			r.faultAt(n.Line, "a secret needs a name, as in {name: github, env: GITHUB_TOKEN}")
		}
		use := SecretUse{one(r, f["name"], "name", parseWord), r.text(f["env"], "env")}
		if use.Name == "" {
			continue
		}
		use.Env = cmp.Or(use.Env, strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(use.Name)))
		switch {
		case !envPattern.MatchString(use.Env):
			r.faultAt(n.Line, "env: %.60q cannot name a variable; use letters, digits and _", use.Env)
		case taken[use.Env]:
			r.faultAt(n.Line, "two secrets use the variable %s; give one another env", use.Env)
		}
		taken[use.Env], lines["secret "+use.Name] = true, n.Line
		uses = append(uses, use)
	}
	slices.SortFunc(uses, func(a, b SecretUse) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Env, b.Env)) })
	return uses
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

func parseWord(text string) (string, error) {
	if !wordPattern.MatchString(text) {
		return "", fmt.Errorf("%.60q must be up to 128 letters, digits and _ . : / -", text)
	}
	return text, nil
}

func parseText(text string) (string, error) {
	if !plainName(text) {
		return "", fmt.Errorf("%.60q must be up to 256 bytes of printable text on one line", text)
	}
	return text, nil
}

func parseWritable(dir string) (string, error) {
	if dir = strings.TrimSuffix(dir, "/"); !path.IsAbs(dir) || path.Clean(dir) != dir || dir == "/" || !printable(dir) {
		return "", errors.New("give plain absolute paths below /, such as /home/user")
	}
	for _, reserved := range []string{"/.bulkhead", "/dev", "/proc", "/sys"} {
		if within(dir, reserved) {
			return "", fmt.Errorf("%s belongs to the platform; remove it", reserved)
		}
	}
	return dir, nil
}

func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
