package warm

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestDemandFollowsTheBusiestBurstAndFades(t *testing.T) {
	now, d := time.Now(), demand{}
	d.note(now, 16)
	require.Zero(t, d.wants(now), "one create may be a one-off")
	for range 4 {
		d.note(now, 16)
	}
	require.Equal(t, 5, d.wants(now))
	now = now.Add(time.Minute)
	d.note(now, 16)
	require.Equal(t, 5, d.wants(now), "a quiet minute does not shrink it")
	require.Equal(t, 1, d.wants(now.Add(peakMemory)))
	require.Zero(t, d.wants(now.Add(lifetime+time.Second)))
	for range 100 {
		d.note(now, 16)
	}
	require.Equal(t, 16, d.wants(now))
}

// settleShapes follows the plan until it asks for nothing, and returns the sizes.
func settleShapes(t *testing.T, most int, now time.Time, shapes ...*shape) (sizes []int) {
	for range 100 {
		grow, shrink := plan(slices.Clone(shapes), most, now)
		if grow == nil {
			for _, s := range shapes {
				sizes = append(sizes, s.size())
			}
			return sizes
		} else if shrink != nil {
			shrink.ready = shrink.ready[1:]
		}
		grow.ready = append(grow.ready, &Sandbox{})
	}
	require.Fail(t, "the plan never settles")
	return nil
}

func TestAFullPoolIsSharedEvenly(t *testing.T) {
	now := time.Now()
	wanting := func(count int, ago time.Duration) *shape {
		return &shape{demand: demand{proven: true, peak: count, peakAt: now, last: now.Add(-ago)}}
	}
	greedy, modest, second := wanting(8, 0), wanting(2, time.Minute), wanting(8, time.Second)
	require.Equal(t, []int{8}, settleShapes(t, 8, now, greedy))
	require.Equal(t, []int{6, 2}, settleShapes(t, 8, now, greedy, modest))
	require.Equal(t, []int{3, 2, 3}, settleShapes(t, 8, now, greedy, modest, second))

	old, recent := wanting(1, time.Minute), wanting(1, 0)
	require.Equal(t, []int{1}, settleShapes(t, 1, now, old))
	require.Equal(t, []int{0, 1}, settleShapes(t, 1, now, old, recent), "with more shapes than room, the latest win")

	quiet := wanting(2, time.Minute)
	quiet.spec.TenantID = "quiet"
	all := []*shape{quiet, wanting(1, 1), wanting(1, 2), wanting(1, 3), wanting(1, 4)}
	require.Equal(t, []int{2}, settleShapes(t, 4, now, quiet))
	require.Equal(t, []int{2, 1, 1, 0, 0}, settleShapes(t, 4, now, all...), "more shapes get a tenant no more room")
	require.Same(t, all[4], leastMissed(all))
}

func TestASessionGetsTheWholeTraceOrNoSandbox(t *testing.T) {
	var got []string
	record := func(r wire.Record) { got = append(got, r.Type) }
	box := &Sandbox{}
	box.take(wire.Record{Type: "before"})
	require.True(t, box.handOver(record, nil))
	box.take(wire.Record{Type: "after"})
	require.Equal(t, []string{"before", "after"}, got)

	restless, dead := &Sandbox{}, &Sandbox{ended: func() {}}
	for range maxEarly + 1 {
		restless.take(wire.Record{})
	}
	dead.traceEnded()
	require.False(t, restless.handOver(record, nil))
	require.False(t, dead.handOver(record, nil))
}
