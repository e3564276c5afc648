package server

import (
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Sized is the size of the tree that a proof is for.
type Sized struct {
	Size int64 `query:"size" required:"true" minimum:"0" doc:"Of a checkpoint"`
}

func (s *Server) proofRoutes() {
	readRoute(s, route{pattern: "GET /v1/evidence/checkpoint", id: "get-checkpoint", summary: "Sign the tree as it is now"}, s.Audit.Checkpoint)
	restRoute(s, route{pattern: "GET /v1/evidence/inclusion", id: "prove-inclusion", summary: "Prove that a record is in a tree"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Sized
			Index int64 `query:"index" required:"true" minimum:"0"`
		}) (*sdk.Proof, error) {
			return s.Audit.ProveInclusion(ctx, caller, in.Index, in.Size)
		})
	restRoute(s, route{pattern: "GET /v1/evidence/consistency", id: "prove-consistency", summary: "Prove that a tree extends an earlier one"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Sized
			EarlierSize int64 `query:"earlier_size" required:"true" minimum:"0"`
		}) (*sdk.Proof, error) {
			return s.Audit.ProveConsistency(ctx, caller, in.EarlierSize, in.Size)
		})
	listRoute(s, route{pattern: "GET /v1/evidence/keys", id: "list-signing-keys", summary: "List the signing keys, the current one first"}, s.Audit.ListKeys)
	restRoute(s, route{pattern: "POST /v1/evidence/keys", id: "rotate-signing-key", status: http.StatusCreated, summary: "Replace the signing key"},
		func(ctx context.Context, caller *tenants.Caller, in *Idempotent) (*sdk.SigningKey, error) {
			return s.Audit.RotateKey(ctx, caller, in.Key)
		})
	streamRoute(s, route{pattern: "GET /v1/evidence/export", id: "export-evidence", summary: "Export evidence for verifying offline", gives: binary(tarType)},
		func(x exchange, in *sdk.ExportScope) error {
			var unsent error
			err := s.Audit.Export(x.ctx, x.caller, *in, func(write func(io.Writer) error) {
				unsent = door.SendAttachment(x.w, x.r, tarType, "evidence.tar", write)
			})
			return cmp.Or(err, unsent)
		})
}

func (s *Server) retentionRoutes() {
	readRoute(s, route{pattern: "GET /v1/evidence/retention", id: "get-retention", summary: "Say how long payloads are kept"}, s.Audit.GetRetention)
	bodyRoute(s, route{pattern: "PUT /v1/evidence/retention", id: "set-retention", summary: "Set how long payloads are kept"}, s.Audit.SetRetention)
	createRoute(s, route{pattern: "POST /v1/evidence/holds", id: "place-hold", summary: "Place a legal hold"}, s.Audit.PlaceHold)
	listRoute(s, route{pattern: "GET /v1/evidence/holds", id: "list-holds", summary: "List legal holds"}, s.Audit.ListHolds)
	deleteRoute(s, route{pattern: "DELETE /v1/evidence/holds/{id}", id: "release-hold", summary: "Release a legal hold"}, s.Audit.ReleaseHold)
}

func (s *Server) findingRoutes() {
	restRoute(s, route{pattern: "GET /v1/findings", id: "list-findings", summary: "List findings, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sdk.FindingFilter
			store.Paging
		}) (*sdk.Page[sdk.Finding], error) {
			return s.Audit.ListFindings(ctx, caller, in.FindingFilter, in.Paging)
		})
	changeRoute(s, route{pattern: "POST /v1/findings/{id}/acknowledge", id: "acknowledge-finding", summary: "Close a finding"}, s.Audit.Acknowledge)

	createRoute(s, route{pattern: "POST /v1/webhooks", id: "create-webhook", summary: "Send evidence to a URL"}, s.Audit.CreateWebhook)
	listRoute(s, route{pattern: "GET /v1/webhooks", id: "list-webhooks", summary: "List webhooks"}, s.Audit.ListWebhooks)
	deleteRoute(s, route{pattern: "DELETE /v1/webhooks/{id}", id: "delete-webhook", summary: "Delete a webhook"}, s.Audit.DeleteWebhook)
}

func (s *Server) artifactRoutes() {
	createUnderRoute(s, route{pattern: "POST /v1/sessions/{id}/artifacts", id: "create-artifact", summary: "Store a file outside its sandbox"}, s.Sessions.CreateArtifact)
	restRoute(s, route{pattern: "GET /v1/artifacts", id: "list-artifacts", summary: "List artifacts, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sdk.ArtifactFilter
			store.Paging
		}) (*sdk.Page[sdk.Artifact], error) {
			return s.Sessions.ListArtifacts(ctx, caller, in.ArtifactFilter, in.Paging)
		})
	getRoute(s, route{pattern: "GET /v1/artifacts/{id}", id: "get-artifact", summary: "Get an artifact by ID or digest"}, s.Sessions.GetArtifact)
	streamRoute(s, route{pattern: "GET /v1/artifacts/{id}/content", id: "read-artifact", summary: "Read an artifact by ID or digest", gives: binary(bytesType)},
		func(x exchange, in *Resource) error {
			found, body, err := s.Sessions.OpenArtifact(x.ctx, x.caller, in.ID)
			return x.sendBody(body, err, bytesType, orZero(found).Name)
		})
	deleteRoute(s, route{pattern: "DELETE /v1/artifacts/{id}", id: "delete-artifact", summary: "Erase an artifact"}, s.Sessions.DeleteArtifact)
}
