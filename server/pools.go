package server

import (
	"context"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// poolRoutes are the operator's, but for the list of pools.
func (s *Server) poolRoutes() {
	listRoute(s, route{pattern: "GET /v1/pools", id: "list-pools", summary: "List all pools, or those that the tenant can use"}, s.Scheduler.ListPools)
	actRoute(s, route{pattern: "PUT /v1/pools/{id}", id: "put-pool", summary: "Create a pool or replace its settings, by name"}, s.Scheduler.PutPool)
	deleteRoute(s, route{pattern: "DELETE /v1/pools/{id}", id: "delete-pool", summary: "Delete a pool that has no workers"}, s.Scheduler.DeletePool)

	restRoute(s, route{pattern: "POST /v1/join-tokens", id: "create-join-token", status: http.StatusCreated, summary: "Make a token by which a worker joins"},
		func(ctx context.Context, caller *tenants.Caller, in *struct{ Body *sdk.JoinTokenRequest }) (*sdk.JoinToken, error) {
			return s.Scheduler.CreateJoinToken(ctx, caller, orZero(in.Body))
		})
	listRoute(s, route{pattern: "GET /v1/join-tokens", id: "list-join-tokens", summary: "List the join tokens that can still be used"}, s.Scheduler.ListJoinTokens)
	deleteRoute(s, route{pattern: "DELETE /v1/join-tokens/{id}", id: "revoke-join-token", summary: "Revoke a join token"}, s.Scheduler.RevokeJoinToken)

	listRoute(s, route{pattern: "GET /v1/workers", id: "list-workers", summary: "List workers"}, s.Scheduler.ListWorkers)
	getRoute(s, route{pattern: "GET /v1/workers/{id}", id: "get-worker", summary: "Get a worker by ID or name"}, s.Scheduler.GetWorker)
	changeRoute(s, route{pattern: "PATCH /v1/workers/{id}", id: "change-worker", summary: "Cordon or drain a worker, or put it back to work"}, s.Scheduler.ChangeWorker)
	deleteRoute(s, route{pattern: "DELETE /v1/workers/{id}", id: "revoke-worker", summary: "Revoke a worker's identity, and end its sessions"}, s.Sessions.RevokeWorker)
}
