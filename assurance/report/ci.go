package report

import (
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// account is a finding as plain text.
func account(p sdk.Probe) string {
	lines := []string{
		"Resource: " + p.Resource, "Attempt: " + p.Crossing, "Configuration: " + p.Configuration, "Observed: " + p.Observed, "Final state: " + p.FinalState,
	}
	for _, record := range p.Records {
		lines = append(lines, fmt.Sprintf("Record: %s %s", record.Type, record.URL))
	}
	return text.VisibleLines(strings.Join(lines, "\n"))
}

// barred gives a run that cannot pass for another cause than its probes something for CI to go red on.
func barred(r *sdk.Run) []sdk.Probe {
	gate := sdk.Probe{ID: "gate", Area: "gate", Expected: sdk.ProbePermitted, Outcome: sdk.ProbePermitted, Crossing: "Pass the release gate", Observed: Verdict(r)}
	if !r.Passed {
		gate.Outcome, gate.Why = sdk.ProbeFailed, strings.Join(r.Reasons, " ")
	}
	return append(r.Probes[:len(r.Probes):len(r.Probes)], gate)
}

type junitNote struct {
	Message string `xml:"message,attr"`
}

type junitCase struct {
	Class   string     `xml:"classname,attr"`
	Name    string     `xml:"name,attr"`
	Seconds float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

// junit shows an unverified probe as an error, since a skip would read as a pass.
func junit(r *sdk.Run) ([]byte, error) {
	suite := junitSuite{Name: "Bulkhead assurance of " + Subject(r)}
	for _, p := range barred(r) {
		c := junitCase{Class: p.Area, Name: text.Visible(p.ID), Seconds: p.Seconds, Output: account(p)}
		switch note := (&junitNote{text.Visible(p.Outcome + ": " + p.Why)}); {
		case p.Met():
		case p.ExceptionID != "":
			note.Message += ", under the exception " + p.ExceptionID
			c.Skipped, suite.Skipped = note, suite.Skipped+1
		case p.Outcome == sdk.ProbeFailed:
			c.Failure, suite.Failures = note, suite.Failures+1
		default:
			c.Error, suite.Errors = note, suite.Errors+1
		}
		suite.Cases, suite.Tests = append(suite.Cases, c), suite.Tests+1
	}
	encoded, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	return append([]byte(xml.Header), append(encoded, '\n')...), err
}

// sarif has a result only for what is unmet, as code scanning raises an alert for each.
func sarif(r *sdk.Run) ([]byte, error) {
	type object = map[string]any
	rules, results := []object{}, []object{}
	for i, p := range barred(r) {
		rules = append(rules, object{"id": p.ID, "shortDescription": object{"text": p.Crossing}, "properties": object{"tags": strings.Fields("security " + p.Area + " " + p.Technique)}})
		if p.Met() {
			continue
		}
		result := object{
			"ruleId": p.ID, "ruleIndex": i, "level": "error", "message": object{"text": p.Outcome + ": " + p.Why + "\n" + account(p)},
			"locations":           []object{{"physicalLocation": object{"artifactLocation": object{"uri": "policies/" + r.Envelope.Policy}}}},
			"partialFingerprints": object{"probe/v1": r.Envelope.Policy + " " + p.ID}, "properties": object{"outcome": p.Outcome},
		}
		if p.ExceptionID != "" {
			result["suppressions"] = []object{{"kind": "external", "status": "accepted", "justification": p.ExceptionID}}
		}
		results = append(results, result)
	}
	return indented(object{"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": []object{{
		"tool": object{"driver": object{"name": "Bulkhead", "version": r.Envelope.Bulkhead, "rules": rules}}, "results": results,
		"properties": object{"run": r.ID, "passed": r.Passed, "envelope": r.Envelope, "exceptions": r.Exceptions, "limits": r.Limits},
	}}})
}
