package server

import (
	"context"
	"path"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func (s *Server) pauseRoutes() {
	actRoute(s, route{
		pattern: "POST /v1/sessions/{id}/pause", id: "pause-session", summary: "Pause a session",
		description: "Answers once its memory and files are stored, and its sandbox is gone. If that fails, the session runs on.",
	}, s.Sessions.Pause)
	actRoute(s, route{
		pattern: "POST /v1/sessions/{id}/resume", id: "resume-session", summary: "Resume a paused session",
		description: "It is admitted as a create is. If that fails, or the start does, it stays paused.",
	}, s.Sessions.Resume)
	changeRoute(s, route{pattern: "POST /v1/sessions/{id}/rollback", id: "rollback-session", summary: "Put a session back to one of its snapshots"}, s.Sessions.Rollback)
	createUnderRoute(s, route{
		pattern: "POST /v1/sessions/{id}/fork", id: "fork-session", summary: "Start copies of a session", description: "The reply is the first copy, with any more under others.",
	}, s.Sessions.Fork)
}

func (s *Server) snapshotRoutes() {
	createUnderRoute(s, route{
		pattern: "POST /v1/sessions/{id}/snapshots", id: "create-snapshot", summary: "Take a snapshot of a running, paused or quarantined session",
	}, s.Sessions.CreateSnapshot)
	restRoute(s, route{pattern: "GET /v1/snapshots", id: "list-snapshots", summary: "List snapshots, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			store.Paging
			SessionID string `query:"session_id"`
		}) (*sdk.Page[sdk.Snapshot], error) {
			return s.Sessions.ListSnapshots(ctx, caller, in.SessionID, in.Paging)
		})
	getRoute(s, route{pattern: "GET /v1/snapshots/{id}", id: "get-snapshot", summary: "Get a snapshot by ID or name"}, s.Sessions.GetSnapshot)
	deleteRoute(s, route{pattern: "DELETE /v1/snapshots/{id}", id: "delete-snapshot", summary: "Erase a snapshot"}, s.Sessions.DeleteSnapshot)
	listUnderRoute(s, route{
		pattern: "GET /v1/snapshots/{id}/changes", id: "list-changed-files", summary: "List what a snapshot has changed of its template, by path",
	}, s.Sessions.ListChangedFiles)
	streamRoute(s, route{
		pattern: "GET /v1/snapshots/{id}/files", id: "read-changed-file", summary: "Download a file that a snapshot has added or changed",
		gives: binary(bytesType),
	}, func(x exchange, in *struct {
		Resource
		Path string `query:"path" required:"true" doc:"Absolute"`
	}) error {
		body, err := s.Sessions.ReadChangedFile(x.ctx, x.caller, in.ID, in.Path)
		return x.sendBody(body, err, bytesType, path.Base(in.Path))
	})
}

func (s *Server) volumeRoutes() {
	createRoute(s, route{pattern: "POST /v1/volumes", id: "create-volume", summary: "Create a volume"}, s.Sessions.CreateVolume)
	listRoute(s, route{pattern: "GET /v1/volumes", id: "list-volumes", summary: "List volumes, newest first"}, s.Sessions.ListVolumes)
	getRoute(s, route{pattern: "GET /v1/volumes/{id}", id: "get-volume", summary: "Get a volume by ID or name"}, s.Sessions.GetVolume)
	deleteRoute(s, route{pattern: "DELETE /v1/volumes/{id}", id: "delete-volume", summary: "Erase a volume that no session has attached"}, s.Sessions.DeleteVolume)
	getRoute(s, route{
		pattern: "POST /v1/sessions/{id}/save", id: "save-volumes", summary: "Store what a session has written to its volumes so far",
	}, s.Sessions.SaveVolumes)
}
