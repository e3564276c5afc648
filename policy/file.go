package policy

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// File reads another kind of settings as strictly as a policy, and gathers its faults.
// A nil node is a key that was left out.
type File struct{ r reader }

// Open returns a file with its one document, which is nil after a fault.
func Open(name string, source []byte) (*File, *yaml.Node) {
	f := &File{reader{file: name}}
	return f, f.r.load(source)
}

// Err returns the Faults so far, or nil.
func (f *File) Err() error { return f.r.err() }

// Fault adds one.
func (f *File) Fault(line int, format string, args ...any) { f.r.faultAt(line, format, args...) }

// Fields returns the values under the known keys. Any other key is a fault.
func (f *File) Fields(n *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	return f.r.mapping(n, what, known...)
}

// Entry is a value under a key that the file's author chose.
type Entry struct {
	Key   string
	Line  int
	Value *yaml.Node
}

// Entries returns all of a mapping, in the file's order.
func (f *File) Entries(n *yaml.Node, what string) (entries []Entry) {
	values := f.r.mapping(n, what)
	if len(values) == 0 {
		return nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if key := f.r.resolve(pair[0]); values[key.Value] != nil {
			entries = append(entries, Entry{key.Value, key.Line, values[key.Value]})
			delete(values, key.Value)
		}
	}
	return entries
}

// Items returns all of a list.
func (f *File) Items(n *yaml.Node, what string) []*yaml.Node { return f.r.sequence(n, what) }

// Text returns a single value, or "" if it is left out or at fault.
func (f *File) Text(n *yaml.Node, key string) string { return f.r.text(n, key) }

// Choice is Text for one of a few words.
func (f *File) Choice(n *yaml.Node, key string, choices ...string) string {
	return one(&f.r, n, key, oneOf(choices...))
}

// Set reads a value or a list of them, and sorts it. It is nil only if the key is left out.
func (f *File) Set(n *yaml.Node, key string, read func(item *yaml.Node) string) []string {
	if n == nil {
		return nil
	}
	items, values := []*yaml.Node{n}, []string{}
	if n.Kind == yaml.SequenceNode {
		items = f.Items(n, key)
	}
	for _, item := range items {
		values = append(values, read(item))
	}
	slices.Sort(values)
	return slices.Compact(values)
}
