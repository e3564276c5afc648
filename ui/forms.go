package ui

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (v *visit) field(name string) string { return strings.TrimSpace(v.r.FormValue(name)) }

// document is untrimmed, as errors name its lines, unless it is only space.
func (v *visit) document(name string) string {
	return either(v.field(name) == "", "", document(v.r.FormValue(name)))
}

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

// between is number for a field in which 0 does not stand for a default.
func (v *visit) between(name string, least, most int64) int64 {
	number := v.number(name)
	if number < least || number > most {
		v.ok(problem.Invalid(name, "must be from %d to %d", least, most))
	}
	return number
}

func (v *visit) decimal(name string) float64 {
	number, err := strconv.ParseFloat(cmp.Or(v.field(name), "0"), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		v.ok(problem.Invalid(name, "must be a number"))
	}
	return number
}

// typed is a number as a field holds it, where empty stands for 0.
func typed[Number int64 | float64](n Number) string {
	return either(n == 0, "", strconv.FormatFloat(float64(n), 'f', -1, 64))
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

// pairs reads a NAME=value from each line of a field, and is nil if it has none.
func (v *visit) pairs(field string) (all map[string]string) {
	for _, pair := range linesOf(v.field(field)) {
		name, value, found := strings.Cut(pair, "=")
		if _, repeated := all[name]; repeated {
			v.ok(problem.Invalid(field, "%.100q is given twice", name))
		} else if !found || name == "" {
			v.ok(problem.Invalid(field, "%.100q must be NAME=value", pair))
		} else if all == nil {
			all = map[string]string{name: value}
		} else {
			all[name] = value
		}
	}
	return all
}

// instant reads a field of the type datetime-local, as UTC. It is zero if the field is empty.
func (v *visit) instant(name string) time.Time {
	at, err := time.Parse("2006-01-02T15:04", v.field(name))
	if err != nil && v.field(name) != "" {
		v.ok(problem.Invalid(name, "must be a date and a time, such as 2030-01-31T09:00"))
	}
	return at
}

func fingerprint(stored any) string {
	encoded, _ := json.Marshal(stored) // it is plain data
	return ids.Hash(string(encoded))
}

// unchanged keeps an old page from undoing someone's change, and a form for something new from replacing what exists.
// What does not exist is its zero value.
func (v *visit) unchanged(stored any) bool {
	switch base := v.field("base"); base {
	case fingerprint(stored):
	case fingerprint(reflect.Zero(reflect.TypeOf(stored)).Interface()):
		v.ok(problem.New(sdk.CodeConflict, "this already exists; reload the page, and change it from there"))
	default:
		v.ok(problem.New(sdk.CodeConflict, "this has been changed since the page was opened; reload it"))
	}
	return v.err == nil
}

// find goes through a whole list, and returns the zero value if nothing matches.
func find[Item any](v *visit, list func(context.Context, *tenants.Caller, store.Paging) (*sdk.Page[Item], error), matches func(Item) bool) (none Item) {
	for paging := everything; ; {
		page := got(list(v.ctx, v.caller, paging))(v)
		if i := slices.IndexFunc(page.Items, matches); i >= 0 {
			return page.Items[i]
		} else if paging.Cursor = page.NextCursor; paging.Cursor == "" {
			return none
		}
	}
}
