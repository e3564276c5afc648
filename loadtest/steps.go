package main

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

var stepSeries = regexp.MustCompile(`(?m)^bulkhead_worker_start_step_seconds_(sum|count)\{kind="(\w+)",step="(.*)"\} (\S+)$`)

// stepClock reads where a worker's starts spend their time, from its own metrics.
type stepClock struct {
	gauges
	seen map[string]float64
}

// newStepClock must come before the deployment starts.
func newStepClock(ctx context.Context, dev *devproc.Dev) (*stepClock, error) {
	address, err := freeAddress(ctx)
	dev.Config += "metrics_listen: " + address + "\n"
	return &stepClock{gauges{dev, "http://" + address + "/"}, map[string]float64{}}, err
}

// lap returns the mean milliseconds of each step of that kind since the last lap.
func (c *stepClock) lap(ctx context.Context, kind string) (map[string]float64, error) {
	metrics, err := c.get(ctx, "metrics")
	grown := map[string]map[string]float64{"sum": {}, "count": {}}
	for _, series := range stepSeries.FindAllStringSubmatch(metrics, -1) {
		if value, _ := strconv.ParseFloat(series[4], 64); series[2] == kind {
			key := strings.Join(series[1:4], " ")
			grown[series[1]][series[3]], c.seen[key] = value-c.seen[key], value
		}
	}
	for step, count := range grown["count"] {
		grown["sum"][step] *= 1000 / max(count, 1)
	}
	return grown["sum"], err
}

// note records a lap as figures.
func (c *stepClock) note(ctx context.Context, results *report, kind string) error {
	steps, err := c.lap(ctx, kind)
	if err == nil && len(steps) == 0 {
		return fmt.Errorf("the worker has timed no %s", kind)
	}
	for _, step := range slices.Sorted(maps.Keys(steps)) {
		results.note(kind+"_"+strings.NewReplacer(" ", "_", "'", "").Replace(step)+"_ms", steps[step])
	}
	return err
}
