package wire

import (
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
)

// MaxWarm bounds a worker's warm sandboxes.
const MaxWarm = 1024

// Shape is all of a session that must be settled before its sandbox boots.
type Shape struct {
	TenantID, ImageID, User string
	Limits                  Limits
	Root                    bool
	Writable                []string
}

// Key is the same for sessions that could use the same warm sandbox.
func (s Shape) Key() string {
	s.Limits.OutputMiB = 0 // the worker enforces it, not the sandbox
	return ids.Hash(fmt.Sprintf("%q %q %q %v %t %q", s.TenantID, s.ImageID, s.User, s.Limits, s.Root, s.Writable))[:32]
}

// Shape returns the spec's.
func (s *Spec) Shape() Shape {
	return Shape{TenantID: s.TenantID, ImageID: s.Image.ID, User: s.User, Limits: s.Limits, Root: s.Root, Writable: s.Writable}
}

// Warm counts a worker's sandboxes of one shape that wait for a session.
type Warm struct {
	TenantID string `json:"tenant_id"`
	Shape    string `json:"shape"`
	Ready    int    `json:"ready"`
}
