package server

import (
	"context"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const cycloneDXType = "application/vnd.cyclonedx+json"

func (s *Server) templateRoutes() {
	catalogue := s.Sessions.Templates
	listRoute(s, route{pattern: "GET /v1/templates", id: "list-templates", summary: "List templates: the shipped ones, and then the tenant's, newest first"}, catalogue.List)
	getRoute(s, route{pattern: "GET /v1/templates/{id}", id: "get-template", summary: "Get a template by name"}, catalogue.Get)
	deleteRoute(s, route{
		pattern: "DELETE /v1/templates/{id}", id: "delete-template", summary: "Delete a template", description: "Its sessions and their snapshots keep its image.",
	}, catalogue.Delete)
	actRoute(s, route{pattern: "POST /v1/templates/{id}/prefetch", id: "prefetch-template", summary: "Have workers fetch a template's image"}, catalogue.Prefetch)
	streamRoute(s, route{
		pattern: "GET /v1/templates/{id}/packages", id: "list-packages", summary: "Get a template's package list as CycloneDX",
		gives: binary(cycloneDXType),
	}, func(x exchange, in *Resource) error {
		write, err := catalogue.Packages(x.ctx, x.caller, in.ID)
		if err == nil {
			err = door.SendAttachment(x.w, x.r, cycloneDXType, in.ID+".cdx.json", write)
		}
		return err
	})
}

func (s *Server) buildRoutes() {
	streamRoute(s, route{
		pattern: "POST /v1/uploads", id: "upload", status: http.StatusCreated, summary: "Store a build's context or an image's archive for a day",
		takes: binary("application/x-tar"), gives: content[sdk.Upload](s, "application/json"),
	}, func(x exchange, _ *struct{}) error {
		stored, err := s.Sessions.Templates.Upload(x.ctx, x.caller, door.PatientBody(x.w, x.r))
		if err != nil {
			return err
		}
		door.WriteJSON(x.w, http.StatusCreated, stored)
		return nil
	})
	createRoute(s, route{
		pattern: "POST /v1/builds", id: "start-build", summary: "Start making a template", description: "A template of that name is replaced only if the build succeeds.",
	}, s.Builds.Start)
	restRoute(s, route{pattern: "GET /v1/builds", id: "list-builds", summary: "List the builds of the last 30 days, newest first"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			store.Paging
			Template string `query:"template"`
		}) (*sdk.Page[sdk.Build], error) {
			return s.Builds.ListBuilds(ctx, caller, in.Template, in.Paging)
		})
	getRoute(s, route{pattern: "GET /v1/builds/{id}", id: "get-build", summary: "Get a build"}, s.Builds.GetBuild)
	deleteRoute(s, route{pattern: "DELETE /v1/builds/{id}", id: "cancel-build", summary: "Cancel a build"}, s.Builds.Cancel)
	streamRoute(s, route{
		pattern: "GET /v1/builds/{id}/log", id: "follow-build", summary: "Follow a build's log from its start to its outcome", gives: content[sdk.BuildEvent](s, linesType),
	}, followBuild)
}

func followBuild(x exchange, in *Resource) error {
	page, err := x.Builds.ReadLog(x.ctx, x.caller, in.ID, 0)
	if err != nil {
		return err
	}
	_ = door.WithHeartbeats(beginLines[sdk.BuildEvent](x.w), sdk.BuildEvent{Type: sdk.EventHeartbeat}, func() (sdk.BuildEvent, bool) {
		if page.Text == "" && !page.Complete {
			if page, err = x.Builds.AwaitLog(x.ctx, x.caller, in.ID, page.Last); err != nil {
				return sdk.BuildEvent{Type: sdk.EventError, Error: x.door.Explain(x.ctx, err)}, true
			}
		}
		if page.Text == "" {
			return sdk.BuildEvent{Type: sdk.EventEnd, Build: page.Build}, true
		}
		piece := text.WholeRunes([]byte(page.Text[:min(len(page.Text), 32<<10)]))
		page.Text = page.Text[len(piece):]
		return sdk.BuildEvent{Type: sdk.EventLog, Text: string(piece)}, false
	})
	return nil
}
