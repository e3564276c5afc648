package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const yamlType = "application/yaml"

// Named is the name of a policy or a secret in a path.
type Named struct {
	Name string `path:"name" maxLength:"160"`
}

// Proposed is the option of a save that may take an owner.
type Proposed struct {
	Propose bool `query:"propose" doc:"Unless the caller is an owner, hold a widening, or any change to the ceiling or outside the account's tier, for an owner's approval. Needs policies:write."`
}

func (p Proposed) by(caller *tenants.Caller) *tenants.Caller {
	if p.Propose {
		return caller.Proposing()
	}
	return caller
}

// documentRoute adds a call whose body is a policy or a limit, as its author saved it.
func documentRoute[In, Out any](s *Server, r route, serve func(context.Context, *tenants.Caller, *In, []byte) (*Out, error)) {
	r.takes, r.gives = binary(yamlType), content[Out](s, "application/json")
	streamRoute(s, r, func(x exchange, in *In) error {
		const most = 4 * policy.MaxSource // in UTF-16, and with room for the parser's own message
		source, err := io.ReadAll(io.LimitReader(door.PromptBody(x.w, x.r), most+1))
		if err != nil {
			return problem.Invalid("body", "%v", err)
		} else if len(source) > most {
			return problem.New(sdk.CodeTooLarge, "a document is at most %d bytes", policy.MaxSource)
		}
		out, err := serve(x.ctx, x.caller, in, source)
		if err == nil {
			door.WriteJSON(x.w, http.StatusOK, out)
		}
		return err
	})
}

// namedRoute adds a call with no body on the policy or secret in the path.
func namedRoute[Out any](s *Server, r route, serve func(context.Context, *tenants.Caller, string) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *Named) (*Out, error) {
		return serve(ctx, caller, in.Name)
	})
}

const waitsForWorkers = "Waits up to 10 seconds for workers to enforce it; the rollout says whether they do."

func (s *Server) policyRoutes() {
	documentRoute(s, route{pattern: "PUT /v1/policies/{name}", id: "put-policy", summary: "Save a revision of a policy", description: waitsForWorkers},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Named
			Proposed
		}, source []byte) (*sdk.Policy, error) {
			return s.Sessions.PutPolicy(ctx, in.by(caller), in.Name, source)
		})
	documentRoute(s, route{pattern: "POST /v1/policies/{name}/check", id: "check-policy", summary: "Lint a document, and compare it with the current revision"},
		func(ctx context.Context, caller *tenants.Caller, in *Named, source []byte) (*sdk.PolicyCheck, error) {
			return s.Tenants.CheckPolicy(ctx, caller, in.Name, source)
		})
	listRoute(s, route{pattern: "GET /v1/policies", id: "list-policies", summary: "List policies"}, s.Tenants.ListPolicies)
	namedRoute(s, route{pattern: "GET /v1/policies/{name}", id: "get-policy", summary: "Get a policy by name, or by name@revision"}, s.Sessions.GetPolicy)
	namedRoute(s, route{pattern: "DELETE /v1/policies/{name}", id: "delete-policy", summary: "Delete a policy", description: waitsForWorkers}, s.Sessions.DeletePolicy)
	restRoute(s, route{pattern: "GET /v1/policies/{name}/revisions", id: "list-revisions", summary: "List a policy's revisions, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Named
			store.Paging
		}) (*sdk.Page[sdk.Policy], error) {
			return s.Tenants.ListRevisions(ctx, caller, in.Name, in.Paging)
		})
	s.mux.HandleFunc("GET /policy.schema.json", func(w http.ResponseWriter, _ *http.Request) {
		door.WriteJSON(w, http.StatusOK, json.RawMessage(policy.Schema()))
	})

	restRoute(s, route{pattern: "GET /v1/events/{index}/explanation", id: "explain", summary: "Say why a request was decided as it was"},
		func(ctx context.Context, caller *tenants.Caller, in *Indexed) (*sdk.Explanation, error) {
			return s.Audit.Explain(ctx, caller, in.Index)
		})
	bodyRoute(s, route{pattern: "POST /v1/evidence/backtest", id: "backtest", summary: "Say what a policy would have changed for recorded requests"}, s.Audit.Backtest)
	bodyRoute(s, route{pattern: "POST /v1/evidence/learn", id: "learn", summary: "Draft a least-privilege policy from recorded requests"}, s.Audit.Learn)
}

func (s *Server) limitRoutes() {
	listRoute(s, route{pattern: "GET /v1/ceilings", id: "list-ceilings", summary: "List the tenant's own ceiling and the operator's"}, s.Tenants.ListCeilings)
	documentRoute(s, route{pattern: "PUT /v1/ceilings/tenant", id: "put-ceiling", summary: "Limit all of the tenant's sessions", description: waitsForWorkers},
		func(ctx context.Context, caller *tenants.Caller, in *Proposed, source []byte) (*sdk.Policy, error) {
			return s.Sessions.PutCeiling(ctx, in.by(caller), source)
		})
	documentRoute(s, route{pattern: "PUT /v1/tenants/{id}/ceiling", id: "put-tenant-ceiling", summary: "Limit a tenant's sessions, as an operator", description: waitsForWorkers},
		func(ctx context.Context, caller *tenants.Caller, in *Resource, source []byte) (*sdk.Policy, error) {
			return s.Sessions.PutOperatorCeiling(ctx, caller, in.ID, source)
		})
	documentRoute(s, route{pattern: "POST /v1/sessions/{id}/narrow", id: "narrow-session", summary: "Limit one session for the rest of its life", description: waitsForWorkers},
		func(ctx context.Context, caller *tenants.Caller, in *Resource, source []byte) (*sdk.Rollout, error) {
			return s.Sessions.Narrow(ctx, caller, in.ID, source)
		})
	getRoute(s, route{pattern: "POST /v1/tasks/{id}/repin", id: "repin-task", summary: "Move a running task to its policy's current revision"}, s.Sessions.Repin)
}
