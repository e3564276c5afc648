package server

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const problemType = "application/problem+json"

// toProblem hides the cause of an unexpected error from the caller, and logs it.
func (s *Server) toProblem(ctx context.Context, err error) *sdk.Problem {
	if known, ok := errors.AsType[*sdk.Problem](err); ok {
		return known
	}
	if revoked, ok := errors.AsType[*sdk.Problem](context.Cause(ctx)); ok {
		return revoked
	}
	if ctx.Err() == nil {
		s.Log.Error("a request failed", "error", err)
	}
	return problem.New(sdk.CodeInternal, "the server could not complete the request; its log has the cause")
}

func problemHeaders(p *sdk.Problem) http.Header {
	header := http.Header{}
	if p.Status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", "Bearer")
	}
	if p.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.FormatInt(p.RetryAfterSeconds, 10))
	}
	return header
}

func (s *Server) writeProblem(w http.ResponseWriter, r *http.Request, err error) {
	p := s.refuse(r.Context(), err)
	maps.Copy(w.Header(), problemHeaders(p))
	w.Header().Set("Content-Type", problemType)
	if r.ContentLength != 0 {
		// net/http would otherwise wait for more of the body before it replies.
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p)
}

// humaProblem lets huma send a Problem.
type humaProblem struct{ sdk.Problem }

func (p *humaProblem) GetStatus() int            { return p.Status }
func (p *humaProblem) ContentType(string) string { return problemType }
func (p *humaProblem) GetHeaders() http.Header   { return problemHeaders(&p.Problem) }

// huma has no other way to change the errors of its own validation.
func init() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		if status >= http.StatusInternalServerError {
			return &humaProblem{*problem.New(sdk.CodeInternal, "%s", message)}
		}
		return &humaProblem{*validationProblem(message, causes)}
	}
}

// validationProblem names the first few faults. It never repeats a value, which
// could be large or secret.
func validationProblem(message string, causes []error) *sdk.Problem {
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
