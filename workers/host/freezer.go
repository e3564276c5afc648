package host

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// SetFrozen has the kernel stop or resume every process in the group, and waits until they have stopped.
func (c Cgroup) SetFrozen(ctx context.Context, frozen bool) error {
	value := map[bool]string{true: "FROZEN", false: "THAWED"}[frozen]
	if c.hierarchy.Unified {
		value = map[bool]string{true: "1", false: "0"}[frozen]
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// On v1, a freeze that a fork has overtaken must be asked for again.
		if err := writeValue(c.file("freezer.state", "cgroup.freeze"), value); err != nil || !frozen || c.Frozen() {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("freeze cgroup %s: %w", c.Path, ctx.Err())
		}
	}
}

// Frozen is the kernel's word that nothing in the group runs.
func (c Cgroup) Frozen() bool {
	state, _ := os.ReadFile(c.file("freezer.state", "cgroup.events"))
	return strings.Contains(string(state), "FROZEN") || strings.Contains(string(state), "frozen 1")
}

// Children returns the groups directly below this one.
func (c Cgroup) Children() (children []Cgroup) {
	entries, _ := os.ReadDir(filepath.Dir(c.file("freezer.state", "cgroup.freeze")))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, c.hierarchy.Group(filepath.Join(c.Path, entry.Name())))
		}
	}
	return children
}
