package sandbox

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// fastestGrowth is above the rate at which a guest can touch new memory on one CPU.
	fastestGrowth = 1 << 30 // bytes a second
	shortestCheck = 10 * time.Millisecond
	// reliefPause lets freed memory reach the host before the next look.
	reliefPause = 150 * time.Millisecond
)

// GuardMemory asks the agent to kill its largest process whenever the sandbox is
// over its memory limit, and calls onKill when it has. It is a courtesy: the
// cgroup's limit holds whatever the agent does.
//
// It looks from the host, where a look is cheap, and only as often as the
// sandbox could have reached its limit.
func (s *Sandbox) GuardMemory(ctx context.Context, onKill func()) {
	limit := s.limits.MemoryMiB << 20
	growthPerMilli := fastestGrowth / 1000 * max(1, s.limits.MilliCPUs/1000)
	for {
		used, err := s.cgroup.PinnedMemory()
		if err != nil {
			return
		}
		pause := max(shortestCheck, time.Duration((limit-used)/growthPerMilli)*time.Millisecond)
		if used > limit {
			pause = reliefPause
			if s.relieve(ctx) {
				onKill()
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Sandbox) relieve(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var relief wire.Relief
	return s.Agent.Ask(ctx, http.MethodPost, "/relieve", nil, &relief, wire.MaxAnswer) == nil && relief.Killed
}

// Usage returns a sandbox's processor time so far, and its memory now.
func (r *Runtime) Usage(id string) (cpu time.Duration, memoryBytes int64, _ error) {
	cpu, errCPU := r.cgroup(id).CPUTime()
	memoryBytes, err := r.cgroup(id).PinnedMemory()
	return cpu, memoryBytes, cmp.Or(errCPU, err)
}
