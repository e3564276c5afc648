// Package telemetry is what a server or a worker says of itself: metrics, traces and logs.
// None holds a tenant's data, so all can go to systems that tenants do not trust.
package telemetry

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Registry is this process's own. The default one also holds containerd's.
var Registry = prometheus.NewRegistry()

func init() {
	Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// Counter registers the metric bulkhead_NAME.
func Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{Namespace: "bulkhead", Name: name, Help: help}, labels)
}

// Timer registers a histogram of seconds, from a millisecond to a minute.
func Timer(name, help string, labels ...string) *prometheus.HistogramVec {
	return promauto.With(Registry).NewHistogramVec(prometheus.HistogramOpts{
		Namespace: "bulkhead", Name: name, Help: help, Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 60},
	}, labels)
}

// Gauge is a metric that is read when it is scraped.
type Gauge struct{ description *prometheus.Desc }

// NewGauge describes the metric bulkhead_NAME.
func NewGauge(name, help string, labels ...string) Gauge {
	return Gauge{prometheus.NewDesc("bulkhead_"+name, help, labels, nil)}
}

// Report takes one reading.
type Report func(gauge Gauge, value float64, labels ...string)

// Measure has read called at each scrape.
func Measure(log *slog.Logger, read func(context.Context, Report) error) {
	Registry.MustRegister(reader{log, read})
}

type reader struct {
	log  *slog.Logger
	read func(context.Context, Report) error
}

func (reader) Describe(chan<- *prometheus.Desc) {}

func (r reader) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	err := r.read(ctx, func(gauge Gauge, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(gauge.description, prometheus.GaugeValue, value, labels...)
	})
	if err != nil {
		r.log.Debug("some metrics cannot be read", "error", err)
	}
}

// Flag is a condition as a reading.
func Flag(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
