package server

import (
	"context"
	"io"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) runRoutes() {
	const runs = "/v1/assurance/runs"
	createRoute(s, route{pattern: "POST " + runs, id: "start-run", summary: "Start an assurance run", description: "Returns at once. Poll the run until it is no longer running."}, s.Assurance.Start)
	restRoute(s, route{pattern: "GET " + runs, id: "list-runs", summary: "List assurance runs, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Policy string `query:"policy" maxLength:"128"`
			store.Paging
		}) (*sdk.Page[sdk.Run], error) {
			return s.Assurance.List(ctx, caller, in.Policy, in.Paging)
		})
	getRoute(s, route{pattern: "GET " + runs + "/{id}", id: "get-run", summary: "Get a run, with its probes so far"}, s.Assurance.Get)
	getRoute(s, route{pattern: "POST " + runs + "/{id}/cancel", id: "cancel-run", summary: "Interrupt a run", status: http.StatusOK}, s.Assurance.Cancel)
	restRoute(s, route{pattern: "GET " + runs + "/{id}/diff", id: "diff-runs", summary: "Say how a run differs from an earlier one"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			From string `query:"from" required:"true" maxLength:"64"`
		}) (*sdk.RunDiff, error) {
			return s.Assurance.Diff(ctx, caller, in.From, in.ID)
		})
	streamRoute(s, route{pattern: "GET " + runs + "/{id}/report", id: "get-report", summary: "Download a finished run's report", gives: binary("*/*")},
		func(x exchange, in *struct {
			Resource
			Format string `query:"format" enum:"json,html,junit,sarif,statement" default:"json"`
		}) error {
			rendered, err := s.Assurance.Report(x.ctx, x.caller, in.ID, in.Format)
			if format := report.Formats[in.Format]; err == nil {
				err = door.SendAttachment(x.w, x.r, format.MediaType, in.ID+format.Extension, func(w io.Writer) error { _, err := w.Write(rendered); return err })
			}
			return err
		})
}

func (s *Server) claimRoutes() {
	const claims, exceptions = "/v1/assurance/claims", "/v1/assurance/exceptions"
	documentRoute(s, route{pattern: "PUT " + claims + "/{name}", id: "put-claim", summary: "Store a claim"},
		func(ctx context.Context, caller *tenants.Caller, in *Named, source []byte) (*sdk.Claim, error) {
			return s.Assurance.PutClaim(ctx, caller, in.Name, source)
		})
	listRoute(s, route{pattern: "GET " + claims, id: "list-claims", summary: "List stored claims"}, s.Assurance.ListClaims)
	restRoute(s, route{pattern: "GET " + claims + "/{name}", id: "get-claim", summary: "Get a stored claim"},
		func(ctx context.Context, caller *tenants.Caller, in *Named) (*sdk.Claim, error) {
			return s.Assurance.GetClaim(ctx, caller, in.Name)
		})
	emptyRoute(s, route{pattern: "DELETE " + claims + "/{name}", id: "delete-claim", summary: "Delete a stored claim"},
		func(ctx context.Context, caller *tenants.Caller, in *Named) error {
			return s.Assurance.DeleteClaim(ctx, caller, in.Name)
		})
	bodyRoute(s, route{pattern: "POST /v1/assurance/drafts", id: "draft-claim", summary: "Draft a claim from a policy, and from recorded sessions"}, s.Assurance.Draft)
	restRoute(s, route{pattern: "GET /v1/assurance/gates/{name}", id: "get-release-gate", summary: "Say whether a policy's sessions can start"},
		func(ctx context.Context, caller *tenants.Caller, in *Named) (*sdk.ReleaseGate, error) {
			return s.Assurance.Gate(ctx, caller, in.Name)
		})
	createRoute(s, route{pattern: "POST " + exceptions, id: "request-exception", summary: "Ask for an exception to a release gate"}, s.Assurance.RequestException)
	listRoute(s, route{pattern: "GET " + exceptions, id: "list-exceptions", summary: "List exceptions, newest first"}, s.Assurance.ListExceptions)
	deleteRoute(s, route{pattern: "DELETE " + exceptions + "/{id}", id: "remove-exception", summary: "End an exception"}, s.Assurance.RemoveException)
}
