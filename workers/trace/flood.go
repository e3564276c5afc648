package trace

import (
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
// keeps the first of each kind, with a count of the rest.
type flood struct {
	rate   *rate.Limiter
	record func(wire.Record)
	held   map[string]*wire.Record
	bytes  int
}

func newFlood(bytesPerSecond, allowance int, record func(wire.Record)) *flood {
	return &flood{rate: rate.NewLimiter(rate.Limit(bytesPerSecond), allowance), record: record, held: map[string]*wire.Record{}}
}

func (f *flood) add(kind string, record wire.Record) {
	size := len(record.Detail) + recordOverhead
	if f.rate.AllowN(time.Now(), size) {
		f.record(record)
		return
	}
	if kind = record.Type + kind; f.held[kind] == nil && (len(f.held) >= maxKinds || f.bytes+size > maxHeldBytes) {
		kind, record = "", wire.NewGap(wire.SourceKernel, 0, wire.Gap{Cause: wire.GapOverBudget, What: "events of too many kinds to count apart"})
	}
	if f.held[kind] == nil {
		f.held[kind], f.bytes = &record, f.bytes+size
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
