package trace

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// What a flood holds back between two releases.
const (
	maxKinds     = 64
	maxHeldBytes = 128 << 10
	// recordOverhead is about what the server stores besides a record's detail.
	recordOverhead = 400
)

// flood passes records on while they are within a rate in bytes. Past that it
// counts those that are alike, and what is too varied for that becomes a gap.
type flood struct {
	rate *rate.Limiter
	// left is how much more it records in the sandbox's life. After that, all is gaps.
	left   int
	record func(wire.Record)
	held   map[string]*wire.Record
	bytes  int
}

func newFlood(bytesPerSecond, burst, total int, record func(wire.Record)) *flood {
	return &flood{rate: rate.NewLimiter(rate.Limit(bytesPerSecond), burst), left: total, record: record, held: map[string]*wire.Record{}}
}

// add takes what makes the record like another. It must hold all but the process IDs.
func (f *flood) add(record wire.Record, likeness ...any) {
	size := len(record.Detail) + recordOverhead
	if f.left >= size && f.rate.AllowN(time.Now(), size) {
		f.left -= size
		f.record(record)
		return
	}
	kind := fmt.Sprintf("%s %s %#v", record.Type, record.Outcome, likeness)
	if f.held[kind] == nil && (len(f.held) >= maxKinds || f.bytes+size > maxHeldBytes || f.left < size) {
		kind, size = "", 0
		record = wire.NewGap(wire.SourceKernel, 0, wire.Gap{Cause: wire.GapOverBudget, What: "events of too many kinds to count apart"})
	}
	if f.held[kind] == nil {
		f.held[kind], f.bytes, f.left = &record, f.bytes+size, f.left-size
	}
	f.held[kind].Count++
}

func (f *flood) release() {
	for _, record := range slices.SortedFunc(maps.Values(f.held), func(a, b *wire.Record) int { return a.Time.Compare(b.Time) }) {
		f.record(*record)
	}
	clear(f.held)
	f.bytes = 0
}
