package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFaults = 100
	maxText   = 8 << 10
)

// Fault is one thing wrong with a file.
type Fault struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// String leaves out the line of a fault in the file as a whole.
func (f Fault) String() string {
	if f.Line == 0 {
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message)
}

// Faults is the error for a file that cannot be used.
type Faults []Fault

func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String()
	}
	return strings.Join(lines, "\n")
}

// reader takes values out of a file's nodes and goes on after a fault, so that
// all are reported at once. A nil node is a key that was left out.
type reader struct {
	file   string
	faults Faults
	lines  [][]byte // of a file in YAML
}

func (r *reader) faultAt(line int, format string, args ...any) {
	fault := Fault{r.file, line, fmt.Sprintf(format, args...)}
	if len(r.faults) == maxFaults {
		fault.Message = "there are more faults; fix these first"
	}
	if len(r.faults) <= maxFaults && !slices.Contains(r.faults, fault) {
		r.faults = append(r.faults, fault)
	}
}

func (r *reader) err() error {
	if len(r.faults) == 0 {
		return nil
	}
	slices.SortStableFunc(r.faults, func(a, b Fault) int { return cmp.Compare(a.Line, b.Line) })
	return r.faults
}

// resolve follows an alias, and refuses a tag: `!has(x)` unquoted would lose its start.
func (r *reader) resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" {
		r.faultAt(n.Line, "YAML reads %.40q as a tag; quote a value that starts with !", n.Tag)
	}
	return n
}

type fields map[string]*yaml.Node

// mapping returns the values under the known keys, or under any if none is given.
func (r *reader) mapping(n *yaml.Node, what string, known ...string) fields {
	found := fields{}
	if n == nil {
		return found
	}
	if n.Kind != yaml.MappingNode {
		r.faultAt(n.Line, "%s must be keys with values, as in {key: value}", what)
		return found
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := r.resolve(pair[0])
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode || key.Tag == "!!merge":
			r.faultAt(key.Line, "a key in %s is a merge or not a word; write each key out", what)
		case repeated:
			r.faultAt(key.Line, "%.60q is already given on line %d; keep one", key.Value, first)
		case known != nil && !slices.Contains(known, key.Value):
			r.faultAt(key.Line, "%s has no key %.60q; %s", what, key.Value, suggest(key.Value, known))
		default:
			found[key.Value], lines[key.Value] = r.resolve(pair[1]), key.Line
		}
	}
	return found
}

// either returns the value of a key that can be written in the singular too.
func (r *reader) either(f fields, plural string) *yaml.Node {
	singular := strings.TrimSuffix(plural, "s")
	if f[singular] != nil && f[plural] != nil {
		r.faultAt(f[plural].Line, "both %s and %s are given; put all under %s", singular, plural, plural)
	}
	return cmp.Or(f[plural], f[singular])
}

func (r *reader) sequence(n *yaml.Node, key string) (items []*yaml.Node) {
	if n == nil || n.ShortTag() == "!!null" {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		r.faultAt(n.Line, "%s must be a list; start each item with -", key)
		return nil
	}
	for _, item := range n.Content {
		items = append(items, r.resolve(item))
	}
	return items
}

// text returns "" for a key that is left out, and after a fault.
func (r *reader) text(n *yaml.Node, key string) string {
	switch {
	case n == nil:
	case n.Kind != yaml.ScalarNode:
		r.faultAt(n.Line, "%s must be a single value; quote it if it has brackets or a colon", key)
	case n.ShortTag() == "!!null" || strings.TrimSpace(n.Value) == "":
		r.faultAt(n.Line, "%s has no value; give one or remove the key", key)
	case len(n.Value) > maxText:
		r.faultAt(n.Line, "%s is longer than %d bytes", key, maxText)
	default:
		return strings.TrimSpace(n.Value)
	}
	return ""
}

// set reads a value or a list of them. An empty list is a fault, since some would
// take it for nothing and some for everything.
func set[T cmp.Ordered](r *reader, n *yaml.Node, key string, parse func(string) (T, error)) (values []T) {
	if n == nil {
		return nil
	}
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		if items = r.sequence(n, key); len(items) == 0 {
			r.faultAt(n.Line, "%s is an empty list; give a value or remove the key", key)
		}
	}
	for _, item := range items {
		if text := r.text(item, key); text != "" {
			if value, err := parse(text); err != nil {
				r.faultAt(item.Line, "%s: %v", key, err)
			} else {
				values = append(values, value)
			}
		}
	}
	return sortedSet(values)
}

// one reads a single value.
func one[T any](r *reader, n *yaml.Node, key string, parse func(string) (T, error)) (value T) {
	if text := r.text(n, key); text != "" {
		parsed, err := parse(text)
		if err == nil {
			return parsed
		}
		r.faultAt(n.Line, "%s: %v", key, err)
	}
	return value
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if word := strings.ToLower(text); slices.Contains(choices, word) {
			return word, nil
		}
		return "", fmt.Errorf("there is no %.60q; %s", text, suggest(text, choices))
	}
}

func parseBool(text string) (bool, error) {
	word, err := oneOf("true", "false")(text)
	return word == "true", err
}

func wholeNumber(most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil || number < 1 || number > most || text[0] == '0' {
			return 0, fmt.Errorf("%.40q is not a whole number from 1 to %d; write plain digits", text, most)
		}
		return number, nil
	}
}
