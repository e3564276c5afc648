package apply

import (
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// file is one of those that are not policies.
type file struct {
	*policy.File
	path string
}

func settings[Item any](l *loader, path string, read func(file, *yaml.Node) []Item) (items []Item) {
	source, ok := l.read(path)
	if !ok {
		return nil
	}
	opened, root := policy.Open(path, source)
	if root != nil {
		items = read(file{opened, path}, root)
	}
	l.ok(path, opened.Err())
	return items
}

// check turns the refusal of one of the server's own checks into a fault.
func (f file) check(line int, err error) {
	if refusal, refused := errors.AsType[*sdk.Problem](err); refused {
		f.Fault(line, "%s", refusal.Detail)
	}
}
