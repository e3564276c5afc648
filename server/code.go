package server

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const contextsPath = "/v1/sessions/{id}/contexts"

type codeInput struct {
	Resource
	Idempotent
	Body sdk.CodeRequest
}

func (s *Server) codeRoutes() {
	restRoute(s, route{pattern: "POST /v1/sessions/{id}/code", id: "run-code", summary: "Run a cell of code and wait for its result"},
		func(ctx context.Context, caller *tenants.Caller, in *codeInput) (*sdk.CodeResult, error) {
			return s.Sessions.RunCode(ctx, caller, in.ID, in.Body, in.Key)
		})
	streamRoute(s, route{
		pattern: "POST /v1/sessions/{id}/code/stream", id: "stream-code", gives: content[sdk.Event](s, linesType),
		summary: "Run a cell of code and stream its output", description: streamDescription + " A cell is attached to and signalled as a command is.",
	}, func(x exchange, in *codeInput) error {
		return x.sendOutput(s.Sessions.StartCode(x.ctx, x.caller, in.ID, in.Body, in.Key))
	})

	createUnderRoute(s, route{pattern: "POST " + contextsPath, id: "create-context", summary: "Create a context for cells"}, s.Sessions.CreateContext)
	listUnderRoute(s, route{pattern: "GET " + contextsPath, id: "list-contexts", summary: "List a session's contexts", description: "All are in one page."},
		func(ctx context.Context, caller *tenants.Caller, id string, _ store.Paging) (*sdk.Page[sdk.CodeContext], error) {
			return s.Sessions.ListContexts(ctx, caller, id)
		})
	onContext := func(r route, act func(context.Context, *tenants.Caller, sessions.ContextRef) error) {
		emptyRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *sessions.ContextRef) error {
			return act(ctx, caller, *in)
		})
	}
	onContext(route{
		pattern: "POST " + contextsPath + "/{context_id}/interrupt", id: "interrupt-context", summary: "Stop the running cell, and keep the variables",
	}, s.Sessions.InterruptContext)
	onContext(route{
		pattern: "POST " + contextsPath + "/{context_id}/restart", id: "restart-context", summary: "End a context's cells and processes, and forget its variables",
	}, s.Sessions.RestartContext)
	onContext(route{pattern: "DELETE " + contextsPath + "/{context_id}", id: "delete-context", summary: "Delete a context"}, s.Sessions.DeleteContext)
}
