package server

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Labelled selects sessions by label.
type Labelled struct {
	Label []string `query:"label,explode" maxItems:"32" doc:"name=value. Repeat it to require several."`
}

func (l Labelled) labels() (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range l.Label {
		name, value, ok := strings.Cut(pair, "=")
		if _, repeated := labels[name]; !ok || repeated {
			return nil, problem.Invalid("label", "%.100q must be name=value, with each name once", pair)
		}
		labels[name] = value
	}
	return labels, nil
}

type created struct {
	Status int
	Body   *sdk.Session
}

func (s *Server) createSessionRoute() {
	huma.Register(s.rest, route{
		pattern: "POST /v1/sessions", id: "create-session", status: http.StatusCreated,
		summary: "Create a session", description: "Answers once the session is ready for use, or has been queued. Disconnecting before then cancels the create.",
	}.operation(), func(ctx context.Context, in *struct {
		Idempotent
		Body *sdk.SessionRequest
	}) (*created, error) {
		session, err := s.Sessions.Create(ctx, door.Caller(ctx), orZero(in.Body), in.Key)
		if err == nil && session.State == sdk.StateQueued {
			return &created{http.StatusAccepted, session}, nil
		}
		return &created{http.StatusCreated, session}, s.humaError(ctx, err)
	})
	responses := s.rest.OpenAPI().Paths["/v1/sessions"].Post.Responses
	responses["202"] = &huma.Response{Description: "Queued", Content: responses["201"].Content}
}

func (s *Server) sessionRoutes() {
	s.createSessionRoute()
	restRoute(s, route{pattern: "GET /v1/sessions", id: "list-sessions", summary: "List sessions, newest first"}, s.listSessions)

	restRoute(s, route{pattern: "DELETE /v1/sessions", id: "delete-sessions", summary: "End every session that has the labels"},
		func(ctx context.Context, caller *tenants.Caller, in *Labelled) (*sdk.Deleted, error) {
			labels, err := in.labels()
			if err != nil {
				return nil, err
			}
			return s.Sessions.DeleteByLabel(ctx, caller, labels)
		})

	getRoute(s, route{pattern: "GET /v1/sessions/{id}", id: "get-session", summary: "Get a session"}, s.Sessions.Get)

	getRoute(s, route{pattern: "GET /v1/sessions/{id}/metrics", id: "get-metrics", summary: "Get what a sandbox has used lately"}, s.Sessions.Metrics)

	deleteRoute(s, route{
		pattern: "DELETE /v1/sessions/{id}", id: "delete-session",
		summary: "End a session", description: "Works in every state, and waits up to 20 seconds for the sandbox to be gone.",
	}, s.Sessions.Delete)

	restRoute(s, route{pattern: "POST /v1/sessions/{id}/extend", id: "extend-session", summary: "Move a session's deadline later"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			Body sdk.Extension
		}) (*sdk.Session, error) {
			return s.Sessions.Extend(ctx, caller, in.ID, time.Duration(in.Body.TimeoutSeconds)*time.Second)
		})
}

type listSessionsInput struct {
	Labelled
	Text string `query:"text" maxLength:"256" doc:"In the ID, task ID, purpose, customer, policy or labels, in any case"`
	store.Paging
	State    []string  `query:"state,explode" doc:"Repeat it, or separate with commas, to allow several"`
	Template string    `query:"template"`
	TaskID   string    `query:"task_id"`
	Customer string    `query:"customer"`
	Since    time.Time `query:"since" doc:"Created at or after this"`
	Until    time.Time `query:"until" doc:"Created before this"`
}

func (s *Server) listSessions(ctx context.Context, caller *tenants.Caller, in *listSessionsInput) (*sdk.Page[sdk.Session], error) {
	labels, err := in.labels()
	if err != nil {
		return nil, err
	}
	filter := sdk.SessionFilter{
		Text:   in.Text,
		Labels: labels, Template: in.Template, TaskID: in.TaskID, Customer: in.Customer,
		Since: in.Since, Until: in.Until,
	}
	for _, states := range in.State {
		filter.States = append(filter.States, strings.Split(states, ",")...)
	}
	return s.Sessions.List(ctx, caller, filter, in.Paging)
}

// orZero reads an optional body.
func orZero[Body any](body *Body) (value Body) {
	if body != nil {
		value = *body
	}
	return value
}
