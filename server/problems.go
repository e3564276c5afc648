package server

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

func (s *Server) writeProblem(w http.ResponseWriter, r *http.Request, err error) {
	door.WriteProblem(w, r, s.door.Refuse(r.Context(), err))
}

// humaProblem lets huma send a Problem.
type humaProblem struct{ sdk.Problem }

func (p *humaProblem) GetStatus() int            { return p.Status }
func (p *humaProblem) ContentType(string) string { return door.ProblemType }
func (p *humaProblem) GetHeaders() http.Header   { return door.ProblemHeaders(&p.Problem) }

// huma has no other way to change the errors of its own validation.
func init() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		if status >= http.StatusInternalServerError {
			return &humaProblem{*problem.New(sdk.CodeInternal, "%s", message)}
		}
		return &humaProblem{*door.ValidationProblem(message, causes)}
	}
}
