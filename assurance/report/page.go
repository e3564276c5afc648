package report

import (
	"bytes"
	_ "embed"
	"html/template"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("report").Funcs(template.FuncMap{
	"facts": Facts, "subject": Subject, "verdict": Verdict, "tally": Tally, "join": strings.Join,
	"moment": func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
	"short":  func(id string) string { _, name, _ := strings.Cut(id, "/"); return name },
	"cells": func(row sdk.MatrixRow) [][]string {
		return [][]string{row.Permitted, row.Denied, row.Failed, row.Unverified}
	},
}).Parse(pageSource))

// page has no script, and loads nothing.
func page(r *sdk.Run) ([]byte, error) {
	var out bytes.Buffer
	err := pageTemplate.Execute(&out, r)
	return []byte(text.VisibleLines(out.String())), err
}
