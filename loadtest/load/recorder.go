package load

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	// intervals is how many points a plot over time has at most.
	intervals = 60
	// maxCauses bounds the kinds of failure that are told apart.
	maxCauses = 50
)

// Percentiles are those that a report gives of each operation.
var Percentiles = []float64{50, 75, 90, 95, 99, 99.9, 100}

// Report is a run's result. Its times are in milliseconds, and are of what succeeded.
type Report struct {
	Config     Config      `json:"config"`
	Began      time.Time   `json:"began"`
	Seconds    float64     `json:"seconds"`
	Agents     int64       `json:"agents"`
	Failures   int64       `json:"failures"`
	Operations []Operation `json:"operations"`
	Timeline   []Interval  `json:"timeline"`
	Causes     []Cause     `json:"causes"`
}

// Operation is one kind of call.
type Operation struct {
	Name      string `json:"name"`
	Succeeded int64  `json:"succeeded"`
	Failed    int64  `json:"failed"`
	// Millis are by percentile, such as p99.9.
	Millis map[string]float64 `json:"millis"`
}

// At returns the time at one of Percentiles.
func (o Operation) At(percentile float64) float64 { return o.Millis[fmt.Sprint("p", percentile)] }

// Interval is a part of the run. An operation belongs to the one in which it ended.
type Interval struct {
	Second   float64 `json:"second"`
	Arrived  float64 `json:"arrived_per_second"`
	Started  float64 `json:"started_per_second"`
	Failed   float64 `json:"failed_per_second"`
	StartP50 float64 `json:"start_p50"`
	StartP99 float64 `json:"start_p99"`
}

// Cause is one kind of failure.
type Cause struct {
	Operation string `json:"operation"`
	Count     int64  `json:"count"`
	Example   string `json:"example"`
}

type tally struct {
	times           *hdr.Histogram
	arrived, failed int64
}

// newTally keeps microseconds, to three digits.
func newTally() *tally { return &tally{times: hdr.New(1, time.Hour.Microseconds(), 3)} }

func (t *tally) millis(percentile float64) float64 {
	return float64(t.times.ValueAtPercentile(percentile)) / 1000
}

type recorder struct {
	began time.Time
	width time.Duration

	mu       sync.Mutex
	all      tally
	byOp     map[string]*tally
	timeline []*tally
	causes   map[string]*Cause
}

func newRecorder(duration time.Duration) *recorder {
	return &recorder{began: time.Now(), width: max(duration/intervals, time.Second), byOp: map[string]*tally{opStart: newTally()}, causes: map[string]*Cause{}}
}

func (r *recorder) nowLocked() *tally {
	for len(r.timeline) <= int(time.Since(r.began)/r.width) {
		r.timeline = append(r.timeline, newTally())
	}
	return r.timeline[len(r.timeline)-1]
}

func (r *recorder) arrive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.arrived++
	r.nowLocked().arrived++
}

func (r *recorder) record(op string, began time.Time, err error) {
	took := min(time.Since(began), time.Hour).Microseconds()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byOp[op] == nil {
		r.byOp[op] = newTally()
	}
	if err == nil {
		if _ = r.byOp[op].times.RecordValue(took); op == opStart {
			_ = r.nowLocked().times.RecordValue(took)
		}
		return
	}
	r.all.failed++
	r.byOp[op].failed++
	r.nowLocked().failed++
	key := fmt.Sprintf("%s %.20s", op, err)
	if problem, ok := errors.AsType[*sdk.Problem](err); ok {
		key = op + " " + problem.Code
	}
	if r.causes[key] == nil && len(r.causes) >= maxCauses {
		key, op = "", "others"
	}
	r.causes[key] = cmp.Or(r.causes[key], &Cause{Operation: op, Example: err.Error()})
	r.causes[key].Count++
}

func (r *recorder) progress() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	starts := r.byOp[opStart]
	return fmt.Sprintf("%d arrived  %d failures  start p50 %.0f ms, p99 %.0f ms", r.all.arrived, r.all.failed, starts.millis(50), starts.millis(99))
}

func (r *recorder) report(config Config) *Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := &Report{Config: config, Began: r.began.UTC(), Seconds: time.Since(r.began).Seconds(), Agents: r.all.arrived, Failures: r.all.failed, Causes: []Cause{}}
	for _, name := range slices.Sorted(maps.Keys(r.byOp)) {
		t := r.byOp[name]
		op := Operation{Name: name, Succeeded: t.times.TotalCount(), Failed: t.failed, Millis: map[string]float64{}}
		for _, percentile := range Percentiles {
			op.Millis[fmt.Sprint("p", percentile)] = t.millis(percentile)
		}
		report.Operations = append(report.Operations, op)
	}
	width := r.width.Seconds()
	for i, t := range r.timeline {
		report.Timeline = append(report.Timeline, Interval{
			Second: float64(i) * width, Arrived: float64(t.arrived) / width, Started: float64(t.times.TotalCount()) / width, Failed: float64(t.failed) / width,
			StartP50: t.millis(50), StartP99: t.millis(99),
		})
	}
	for _, key := range slices.Sorted(maps.Keys(r.causes)) {
		report.Causes = append(report.Causes, *r.causes[key])
	}
	return report
}
