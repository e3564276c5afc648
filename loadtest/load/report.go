package load

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

//go:embed report.html
var pageSource string

var page = template.Must(template.New("report").Parse(pageSource))

// The area of a plot that its lines are in.
const plotWidth, plotHeight = 720.0, 200.0

type plot struct {
	Title          string
	Lines          []line
	XTicks, YTicks []tick
}

type line struct {
	Name, Points string
	// Hue sets it apart from the plot's other lines.
	Hue int
}

type tick struct {
	At    float64
	Label string
}

type series struct {
	name   string
	values []float64
}

// newPlot spaces the values evenly, one for each label. A logarithmic one leaves zeros out.
func newPlot(title string, labels []string, logarithmic bool, all ...series) plot {
	low, high := math.Inf(1), 1.0
	for _, s := range all {
		for _, value := range s.values {
			if high = max(high, value); value > 0 {
				low = min(low, value)
			}
		}
	}
	scale, unscale, bottom, top, steps := func(v float64) float64 { return v }, func(v float64) float64 { return v }, 0.0, 4*math.Ceil(high/4), 4.0
	if logarithmic {
		scale, unscale, bottom = math.Log10, func(v float64) float64 { return math.Pow(10, v) }, math.Floor(math.Log10(min(low, high)))
		top = max(math.Ceil(math.Log10(high)), bottom+1)
		steps = top - bottom
	}
	p := plot{Title: title}
	x := func(i int) float64 { return plotWidth * float64(i) / float64(max(len(labels)-1, 1)) }
	for step := 0.0; step <= steps; step++ {
		p.YTicks = append(p.YTicks, tick{plotHeight * (1 - step/steps), fmt.Sprintf("%.6g", unscale(bottom+(top-bottom)*step/steps))})
	}
	for i := 0; i < len(labels); i += len(labels)/10 + 1 {
		p.XTicks = append(p.XTicks, tick{x(i), labels[i]})
	}
	for n, s := range all {
		var points strings.Builder
		for i, value := range s.values {
			if value > 0 || !logarithmic {
				fmt.Fprintf(&points, "%.1f,%.1f ", x(i), plotHeight*(1-(scale(value)-bottom)/(top-bottom)))
			}
		}
		p.Lines = append(p.Lines, line{s.name, points.String(), 210 + 360*n/len(all)})
	}
	return p
}

func column[Row any](name string, rows []Row, value func(Row) float64) series {
	s := series{name: name}
	for _, row := range rows {
		s.values = append(s.values, value(row))
	}
	return s
}

func (r *Report) plots() []plot {
	var seconds, percentiles []string
	for _, interval := range r.Timeline {
		seconds = append(seconds, fmt.Sprintf("%.0f s", interval.Second))
	}
	for _, percentile := range Percentiles {
		percentiles = append(percentiles, fmt.Sprint("p", percentile))
	}
	var operations []series
	for _, op := range r.Operations {
		operations = append(operations, column(op.Name, Percentiles, op.At))
	}
	return []plot{
		newPlot("Agents a second", seconds, false, column("arrived", r.Timeline, func(i Interval) float64 { return i.Arrived }),
			column("failures", r.Timeline, func(i Interval) float64 { return i.Failed }), column("started", r.Timeline, func(i Interval) float64 { return i.Started })),
		newPlot("Milliseconds to start", seconds, true, column("p50", r.Timeline, func(i Interval) float64 { return i.StartP50 }),
			column("p99", r.Timeline, func(i Interval) float64 { return i.StartP99 })),
		newPlot("Milliseconds by percentile", percentiles, true, operations...),
	}
}

// WriteHTML writes one page that loads nothing else.
func (r *Report) WriteHTML(w io.Writer) error {
	return page.Execute(w, map[string]any{"Run": r, "Plots": r.plots(), "Percentiles": Percentiles})
}

// WriteText writes the table of operations, and why any failed.
func (r *Report) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(table, "ms\tsucceeded\tfailed\tp50\tp90\tp99\tmax\t")
	for _, op := range r.Operations {
		_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%.1f\t%.1f\t%.1f\t%.1f\t\n", op.Name, op.Succeeded, op.Failed, op.At(50), op.At(90), op.At(99), op.At(100))
	}
	for _, cause := range r.Causes {
		_, _ = fmt.Fprintf(table, "%d of %s: %q\n", cause.Count, cause.Operation, cause.Example)
	}
	return table.Flush()
}
