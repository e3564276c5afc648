package door

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var validators = sync.Pool{New: func() any { return huma.NewModelValidator() }}

// Check holds a request that a door has put together to its schema. The services
// rely on those ranges and counts, which REST checks by itself.
func Check[Request any](request Request) error {
	var plain any
	encoded, err := json.Marshal(request)
	if err := errors.Join(err, json.Unmarshal(encoded, &plain)); err != nil {
		return err
	}
	validator := validators.Get().(*huma.ModelValidator)
	defer validators.Put(validator)
	if faults := validator.Validate(reflect.TypeFor[Request](), plain); faults != nil {
		return ValidationProblem("the request is not valid", faults)
	}
	return nil
}

// ValidationProblem names the first few faults. It never repeats a value, which
// could be large or secret.
func ValidationProblem(message string, causes []error) *sdk.Problem {
	var first *sdk.Problem
	for _, cause := range causes[:min(len(causes), 5)] {
		detail, ok := errors.AsType[*huma.ErrorDetail](cause)
		if !ok {
			continue
		}
		field := detail.Location
		if _, inner, nested := strings.Cut(field, "."); nested {
			field = inner
		}
		fault := problem.Invalid(field[:min(len(field), 100)], "%.200s", detail.Message)
		if first == nil {
			first = fault
		} else {
			first.Detail += "; " + fault.Detail
		}
	}
	if first == nil {
		return problem.New(sdk.CodeInvalidRequest, "%s", message)
	}
	return first
}

// CheckQuery refuses a query that could be misread, or could not be stored.
func CheckQuery(r *http.Request) error {
	// A pair that does not parse would otherwise be dropped, and a filter with it.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return problem.Invalid("query", "%v", err)
	}
	for name, values := range query {
		for _, value := range values {
			// File names alone are bytes. Postgres refuses any other text that is not UTF-8.
			if strings.Contains(value, "\x00") || (name != "path" && name != "to" && !utf8.ValidString(value)) {
				return problem.Invalid(name[:min(len(name), 100)], "must be UTF-8 with no NUL byte")
			}
		}
	}
	return nil
}
