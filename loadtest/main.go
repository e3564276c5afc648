// Command loadtest measures Bulkhead. bench compares it with bare containerd, with the same runsc and
// image in one run. load drives any deployment with a mix of agents, and soak looks for leaks under that.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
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
	// Failed names the parts that did not finish, whose figures may be missing or wrong.
	Failed []string `json:"failed,omitempty"`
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

// versus is compare for two things of Bulkhead's own.
func (r *report) versus(name string, figure, against float64, what string) float64 {
	r.Figures[name+"_ms"], r.Figures[name+"_against_ms"], r.Ratios[name] = figure, against, figure/against
	fmt.Printf("%-16s %9.2f ms against %9.2f %s: %.2f\n", name, figure, against, what, figure/against)
	return r.Ratios[name]
}

// note records a figure that has no target.
func (r *report) note(name string, figure float64) {
	r.Figures[name] = figure
	fmt.Printf("%-16s %9.3f\n", name, figure)
}

var commands = map[string]func(context.Context, []string) error{"bench": runBench, "load": runLoad, "soak": runSoak}

func main() {
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: loadtest bench|load|soak [flags]; -h lists a command's flags")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	if err := commands[os.Args[1]](ctx, os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "loadtest:", err)
		os.Exit(1)
	}
}

func parse(flags *flag.FlagSet, args []string) error {
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		return err
	}
	return fmt.Errorf("%s takes only flags, not %q", flags.Name(), flags.Arg(0))
}

// part is some measurements, with a deployment of their own.
type part struct {
	name    string
	measure func(context.Context, *report, *devproc.Dev) error
}

var parts = []part{
	{"sessions", measureSessions}, {"floors", measureFloors}, {"warm", measureWarm}, {"memory", measureMemory}, {"files", measureFiles},
	{"neighbour", measureNeighbour}, {"growth", measureGrowth}, {"gvisor", measureGVisor},
	{"trace", measureTrace}, {"gateway", measureGateway},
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

func runBench(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	program := flags.String("bulkhead", "bin/bulkhead", "the built binary")
	out := flags.String("out", "bench.json", "where to write the figures")
	only := flags.String("only", "", "run only these parts, separated by commas")
	if err := parse(flags, args); err != nil {
		return err
	}
	var names []string
	for _, part := range parts {
		names = append(names, part.name)
	}
	chosen := strings.Split(cmp.Or(*only, strings.Join(names, ",")), ",")
	if slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(names, name) }) {
		return fmt.Errorf("-only takes some of %s", strings.Join(names, ", "))
	}
	results := &report{Ratios: map[string]float64{}, Figures: map[string]float64{}, CPUs: runtime.NumCPU()}
	var failures []error
	for _, part := range parts {
		if !slices.Contains(chosen, part.name) {
			continue
		}
		err := ctx.Err()
		if err == nil {
			err = withDev(*program, func(dev *devproc.Dev) error { return part.measure(ctx, results, dev) })
		}
		if err != nil {
			results.Failed, failures = append(results.Failed, part.name), append(failures, fmt.Errorf("%s: %w", part.name, err))
		}
	}
	for _, t := range results.Targets {
		verdict := map[bool]string{true: "met", false: "MISSED"}[t.Met]
		bound := map[bool]string{true: "most", false: "least"}[t.AtLeast == 0]
		fmt.Printf("%-7s %s is %.2f; the target is at %s %g\n", verdict, t.Name, t.Value, bound, t.AtMost+t.AtLeast)
	}
	return errors.Join(append(failures, writeJSON(*out, results))...)
}
