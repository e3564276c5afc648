package server

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) approvalRoutes() {
	restRoute(s, route{pattern: "GET /v1/approvals", id: "list-approvals", summary: "List approvals"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sdk.ApprovalFilter
			store.Paging
		}) (*sdk.Page[sdk.Approval], error) {
			return s.Sessions.Approvals.List(ctx, caller, in.ApprovalFilter, in.Paging)
		})
	restRoute(s, route{pattern: "GET /v1/approvals/{id}", id: "get-approval", summary: "Get an approval, or wait for its decision"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			WaitSeconds int64 `query:"wait_seconds" minimum:"0" maximum:"60" doc:"Wait this long while it is pending"`
		}) (*sdk.Approval, error) {
			return s.Sessions.Approvals.Get(ctx, caller, in.ID, time.Duration(in.WaitSeconds)*time.Second)
		})
	streamRoute(s, route{pattern: "GET /v1/approvals/{id}/body", id: "get-approval-body", summary: "Download all of a held body", gives: binary("application/octet-stream")},
		func(x exchange, in *Resource) error {
			body, err := s.Sessions.Approvals.Body(x.ctx, x.caller, in.ID)
			return x.sendBody(io.NopCloser(bytes.NewReader(body)), err, "application/octet-stream", in.ID)
		})
	actRoute(s, route{pattern: "POST /v1/approvals/{id}/approve", id: "approve", summary: "Approve, or answer a question"}, s.Sessions.Approve)
	actRoute(s, route{pattern: "POST /v1/approvals/{id}/deny", id: "deny", summary: "Deny, or withdraw a grant"}, s.Sessions.Deny)
	changeRoute(s, route{pattern: "POST /v1/sessions/{id}/approvals", id: "ask", summary: "Ask a question, or for access, in an agent's words"}, s.Sessions.Ask)
}
