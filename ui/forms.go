package ui

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
)

func (v *visit) field(name string) string { return strings.TrimSpace(v.r.FormValue(name)) }

// checked returns the boxes that are, and is never nil.
func (v *visit) checked(name string) []string { return append([]string{}, v.r.PostForm[name]...) }

// words splits a field at commas and spaces, and is never nil.
func (v *visit) words(name string) []string {
	return append([]string{}, strings.Fields(strings.ReplaceAll(v.field(name), ",", " "))...)
}

func (v *visit) number(name string) int64 {
	number, err := strconv.ParseInt(cmp.Or(v.field(name), "0"), 10, 40)
	if err != nil {
		v.ok(problem.Invalid(name, "must be a whole number"))
	}
	return number
}

var (
	validator = huma.NewModelValidator()
	// validating is held because a validator is for one goroutine at a time.
	validating sync.Mutex
)

// valid holds a request to the API's own schema, which the services rely on.
func (v *visit) valid(request any) bool {
	var plain any
	encoded, err := json.Marshal(request)
	if !v.ok(cmp.Or(err, json.Unmarshal(encoded, &plain))) {
		return false
	}
	validating.Lock()
	defer validating.Unlock()
	for _, fault := range validator.Validate(reflect.TypeOf(request), plain) {
		if detail, ok := errors.AsType[*huma.ErrorDetail](fault); ok {
			fault = problem.Invalid(detail.Location, "%.200s", detail.Message)
		}
		v.ok(fault)
	}
	return v.err == nil
}

// linesOf leaves out blank lines, and is never nil.
func linesOf(typed string) []string {
	lines := []string{}
	for l := range strings.Lines(typed) {
		if l = strings.TrimSpace(l); l != "" {
			lines = append(lines, l)
		}
	}
	return lines
}
