// Command loadtest measures Bulkhead against bare containerd with the same runsc
// and image, in one run, and writes the ratios to a JSON file.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
)

// report is bench.json.
type report struct {
	Ratios  map[string]float64 `json:"ratios"`
	Figures map[string]float64 `json:"figures"`
	Targets []target           `json:"targets"`
	CPUs    int                `json:"cpus"`
}

type target struct {
	Name    string  `json:"name"`
	Value   float64 `json:"value"`
	AtMost  float64 `json:"at_most,omitempty"`
	AtLeast float64 `json:"at_least,omitempty"`
	Met     bool    `json:"met"`
}

func (r *report) expect(name string, value, atMost float64) {
	r.Targets = append(r.Targets, target{Name: name, Value: value, AtMost: atMost, Met: value <= atMost})
}

func (r *report) expectAtLeast(name string, value, atLeast float64) {
	r.Targets = append(r.Targets, target{Name: name, Value: value, AtLeast: atLeast, Met: value >= atLeast})
}

// compare records our figure, the bare one, and their ratio.
func (r *report) compare(name, unit string, ours, bare float64) float64 {
	r.Figures[name+"_"+unit], r.Figures["bare_"+name+"_"+unit] = ours, bare
	r.Ratios[name] = ours / bare
	fmt.Printf("%-16s %9.2f %s against %9.2f bare: %.2f\n", name, ours, unit, bare, ours/bare)
	return r.Ratios[name]
}

func main() {
	program := flag.String("bulkhead", "bin/bulkhead", "the built binary")
	out := flag.String("out", "bench.json", "where to write the figures")
	only := flag.String("only", "", "run only the parts whose names hold this")
	flag.Parse()
	if err := run(*program, *out, *only); err != nil {
		fmt.Fprintln(os.Stderr, "loadtest:", err)
		os.Exit(1)
	}
}

// parts are the measurements, each with a deployment of its own.
var parts = []struct {
	name    string
	measure func(context.Context, *report, *devproc.Dev) error
}{
	{"sessions", measureSessions}, {"trace", measureTrace}, {"gateway", measureGateway},
	{"oversight", measureOversight}, {"evidence", measureEvidence}, {"console", measureConsole},
	{"state", measureState}, {"doors", measureDoors}, {"models", measureModels}, {"assurance", measureAssurance}, {"scale", measureScale},
}

func withDev(program string, use func(*devproc.Dev) error) error {
	dev, err := devproc.New(program)
	if err != nil {
		return err
	}
	return errors.Join(use(dev), dev.Remove())
}

func run(program, out, only string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	results := &report{Ratios: map[string]float64{}, Figures: map[string]float64{}, CPUs: runtime.NumCPU()}
	for _, part := range parts {
		if !strings.Contains(part.name, only) {
			continue
		}
		if err := withDev(program, func(dev *devproc.Dev) error { return part.measure(ctx, results, dev) }); err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
	}
	for _, t := range results.Targets {
		verdict := map[bool]string{true: "met", false: "MISSED"}[t.Met]
		bound := map[bool]string{true: "most", false: "least"}[t.AtLeast == 0]
		fmt.Printf("%-7s %s is %.2f; the target is at %s %g\n", verdict, t.Name, t.Value, bound, t.AtMost+t.AtLeast)
	}
	encoded, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(out, append(encoded, '\n'), 0o644)
}
