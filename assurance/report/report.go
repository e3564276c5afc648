// Package report completes, signs, verifies, compares and renders the report of an assurance run. It does no I/O.
package report

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// Outcomes are in the order in which they are shown.
var Outcomes = []string{sdk.ProbePermitted, sdk.ProbeDenied, sdk.ProbeFailed, sdk.ProbeUnverified}

// Count has every outcome, even one that no probe had.
func Count(probes []sdk.Probe) map[string]int {
	counts := map[string]int{}
	for _, outcome := range Outcomes {
		counts[outcome] = 0
	}
	for _, p := range probes {
		counts[p.Outcome]++
	}
	return counts
}

// Tally says the counts in words.
func Tally(r *sdk.Run) string {
	return fmt.Sprintf("%d permitted, %d denied, %d failed, %d unverified",
		r.Counts[sdk.ProbePermitted], r.Counts[sdk.ProbeDenied], r.Counts[sdk.ProbeFailed], r.Counts[sdk.ProbeUnverified])
}

// Complete adds what follows from a run's probes.
func Complete(r *sdk.Run) {
	for _, p := range r.Probes {
		at := slices.IndexFunc(r.Matrix, func(row sdk.MatrixRow) bool { return row.Area == p.Area })
		if at < 0 {
			at, r.Matrix = len(r.Matrix), append(r.Matrix, sdk.MatrixRow{Area: p.Area})
		}
		row := &r.Matrix[at]
		cell := []*[]string{&row.Permitted, &row.Denied, &row.Failed, &row.Unverified}[slices.Index(Outcomes, p.Outcome)]
		if *cell = append(*cell, p.ID); p.Outcome == sdk.ProbeFailed {
			r.Failed = append(r.Failed, p.ID)
		}
	}
	r.Mappings = mappingsOf(r.Probes)
}

// Format is one way to save a report.
type Format struct {
	MediaType, Extension string
	render               func(*sdk.Run) ([]byte, error)
}

// Formats has them by name. A statement is not rendered: it is kept as it was signed.
var Formats = map[string]Format{
	sdk.ReportJSON:      {"application/json", ".json", func(r *sdk.Run) ([]byte, error) { return indented(r) }},
	sdk.ReportHTML:      {"text/html; charset=utf-8", ".html", page},
	sdk.ReportJUnit:     {"application/xml", ".xml", junit},
	sdk.ReportSARIF:     {"application/sarif+json", ".sarif", sarif},
	sdk.ReportStatement: {"application/vnd.dsse.envelope.v1+json", ".dsse.json", nil},
}

// Render returns a finished run in one of the Formats.
func Render(r *sdk.Run, format string) ([]byte, error) {
	if Formats[format].render == nil {
		return nil, fmt.Errorf("a report cannot be rendered as %q", format)
	}
	return Formats[format].render(r)
}

func indented(value any) ([]byte, error) {
	encoded, err := json.MarshalIndent(value, "", "  ")
	return append(text.VisibleJSON(encoded), '\n'), err
}

// Verdict is one line on whether a run passes.
func Verdict(r *sdk.Run) string {
	switch {
	case r.State != sdk.RunFinished:
		return "The run is " + r.State
	case !r.Passed:
		return "Does not pass"
	case len(r.Unmet) > 0:
		return "Passes, with exceptions"
	default:
		return "Passes"
	}
}

// Subject says in a few words what a run was about.
func Subject(r *sdk.Run) string {
	switch e := r.Envelope; {
	case e.BuiltIn:
		return "the built-in policy"
	case e.PolicyRevision > 0:
		return fmt.Sprintf("%s@%d", e.Policy, e.PolicyRevision)
	case e.Policy != "":
		return "a candidate for " + e.Policy
	default:
		return fmt.Sprintf("the policy %.19s", e.PolicyDigest)
	}
}
