package server

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type callKey struct{}

// describeCall says what a request is about, in case it is refused.
func describeCall(r *http.Request, tenantID, taskID string, actor *sdk.Actor) audit.Call {
	call := audit.Call{
		TenantID: tenantID, TaskID: taskID, Actor: actor, Method: r.Method, Path: r.URL.EscapedPath(),
		Passive: r.Method == http.MethodGet && !strings.Contains(r.URL.Path, "/files") && !strings.HasSuffix(r.URL.Path, "/terminal"),
	}
	if parts := strings.Split(r.URL.Path, "/"); len(parts) > 3 && parts[2] == "sessions" {
		call.SessionID = parts[3]
	} else if len(parts) > 3 && parts[2] == "tasks" {
		call.TaskID = cmp.Or(taskID, parts[3])
	}
	return call
}

// refuse is toProblem for an error that is a request's whole answer, which is evidence.
func (s *Server) refuse(ctx context.Context, err error) *sdk.Problem {
	refusal := s.toProblem(ctx, err)
	if call, known := ctx.Value(callKey{}).(audit.Call); known && (ctx.Err() == nil || refusal.Code != sdk.CodeInternal) {
		s.Audit.NoteRefusal(ctx, call, refusal)
	}
	return refusal
}

func withCall(r *http.Request, call audit.Call) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callKey{}, call))
}
