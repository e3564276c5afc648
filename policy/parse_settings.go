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
	"golang.org/x/text/unicode/norm"
)

var (
	wordPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}$`)
	envPattern  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
)

func (r *reader) sandbox(f fields, lines map[string]int) Sandbox {
	if f["root"] != nil {
		lines["root"] = f["root"].Line
	}
	dirs := set(r, f["writable"], "writable", parseWritable)
	for i, dir := range dirs {
		if i == maxWritable {
			r.faultAt(f["writable"].Line, "writable: there can be at most %d; name a directory that holds several", maxWritable)
			break
		}
		if slices.ContainsFunc(dirs[:i], func(other string) bool { return within(dir, other) }) {
			r.faultAt(f["writable"].Line, "writable: %.100q is inside another of these directories; remove it", dir)
		}
	}
	return Sandbox{one(r, f["root"], "root", parseBool), dirs}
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

// parseName is for text that only people choose, whose accents editors encode in two ways.
func parseName(text string) (string, error) { return parseText(norm.NFC.String(text)) }

func parseWritable(dir string) (string, error) {
	dir = strings.TrimSuffix(dir, "/")
	return dir, CheckDirectory(dir)
}

// CheckDirectory refuses a path at which a sandbox cannot have a file system of its own.
func CheckDirectory(dir string) error {
	if !path.IsAbs(dir) || path.Clean(dir) != dir || dir == "/" || !printable(dir) {
		return errors.New("give plain absolute paths below /, such as /home/user")
	}
	// gVisor would mount it, but splits and trims the paths that it is told to checkpoint.
	if strings.ContainsAny(dir, ",:") || strings.HasSuffix(dir, " ") {
		return errors.New("a directory with a comma, a colon or a final space in its path cannot be snapshotted")
	}
	for _, reserved := range []string{"/.bulkhead", "/dev", "/proc", "/sys"} {
		if within(dir, reserved) {
			return fmt.Errorf("%s belongs to the platform; remove it", reserved)
		}
	}
	return nil
}

func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
