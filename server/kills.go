package server

import (
	"context"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) killRoutes() {
	const waits = "Waits up to 10 seconds for workers to confirm. Repeating a kill that is latched gives the same receipt."
	bodyRoute(s, route{pattern: "POST /v1/kills", id: "kill", summary: "Stop everything in a scope, and latch it", description: waits}, s.Sessions.Kill)
	actRoute(s, route{pattern: "POST /v1/sessions/{id}/kill", id: "kill-session", summary: "Stop one session", description: waits},
		func(ctx context.Context, caller *tenants.Caller, id string, order sdk.KillOrder) (*sdk.Kill, error) {
			return s.Sessions.Kill(ctx, caller, sdk.KillRequest{Scope: sdk.KillSession, Target: id, KillOrder: order})
		})
	bodyRoute(s, route{pattern: "POST /v1/kills/preview", id: "preview-kill", summary: "Say what a kill would hit"}, s.Sessions.PreviewKill)
	readRoute(s, route{pattern: "POST /v1/kills/drill", id: "drill", summary: "Kill a throwaway session, and time each step"}, s.Sessions.Drill)
	restRoute(s, route{pattern: "GET /v1/kills", id: "list-kills", summary: "List kills"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sdk.KillFilter
			store.Paging
		}) (*sdk.Page[sdk.Kill], error) {
			return s.Sessions.ListKills(ctx, caller, in.KillFilter, in.Paging)
		})
	getRoute(s, route{pattern: "GET /v1/kills/{id}", id: "get-kill", summary: "Get a kill's receipt"}, s.Sessions.GetKill)
	actRoute(s, route{pattern: "POST /v1/kills/{id}/lift", id: "lift-kill", summary: "Lift a latch, and release its sessions"}, s.Sessions.Lift)
}
