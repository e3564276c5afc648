package server

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// route describes one operation.
type route struct {
	// pattern is a method and a path.
	pattern, id, summary, description string
	// status is that of success, if it is not 200, or 204 for an empty reply.
	status int
	// A streaming route describes its own raw request and reply.
	takes, gives map[string]*huma.MediaType
}

func (r route) operation() huma.Operation {
	method, path, _ := strings.Cut(r.pattern, " ")
	return huma.Operation{
		Method: method, Path: path, OperationID: r.id, Summary: r.summary, Description: r.description,
		DefaultStatus: r.status, MaxBodyBytes: door.MaxJSONBody + 1, BodyReadTimeout: -1,
	}
}

type reply[Body any] struct{ Body *Body }

// restRoute adds a bounded call with a JSON reply.
func restRoute[In, Out any](s *Server, r route, serve func(context.Context, *tenants.Caller, *In) (*Out, error)) {
	huma.Register(s.rest, r.operation(), func(ctx context.Context, in *In) (*reply[Out], error) {
		out, err := serve(ctx, door.Caller(ctx), in)
		return &reply[Out]{out}, s.humaError(ctx, err)
	})
}

// emptyRoute adds a bounded call with no reply.
func emptyRoute[In any](s *Server, r route, serve func(context.Context, *tenants.Caller, *In) error) {
	huma.Register(s.rest, r.operation(), func(ctx context.Context, in *In) (*struct{}, error) {
		return nil, s.humaError(ctx, serve(ctx, door.Caller(ctx), in))
	})
}

// listRoute adds a list that takes nothing but paging.
func listRoute[Out any](s *Server, r route, list func(context.Context, *tenants.Caller, store.Paging) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *store.Paging) (*Out, error) {
		return list(ctx, caller, *in)
	})
}

// readRoute adds a read that takes nothing.
func readRoute[Out any](s *Server, r route, read func(context.Context, *tenants.Caller) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, _ *struct{}) (*Out, error) { return read(ctx, caller) })
}

// bodyRoute adds a call that takes nothing but a body.
func bodyRoute[Body, Out any](s *Server, r route, serve func(context.Context, *tenants.Caller, Body) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct{ Body Body }) (*Out, error) {
		return serve(ctx, caller, in.Body)
	})
}

// getRoute adds a read of the resource in the path.
func getRoute[Out any](s *Server, r route, get func(context.Context, *tenants.Caller, string) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *Resource) (*Out, error) {
		return get(ctx, caller, in.ID)
	})
}

// deleteRoute adds a delete of the resource in the path.
func deleteRoute(s *Server, r route, remove func(context.Context, *tenants.Caller, string) error) {
	emptyRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *Resource) error {
		return remove(ctx, caller, in.ID)
	})
}

// changeRoute adds a call with a body on the resource in the path.
func changeRoute[Body, Out any](s *Server, r route, change func(context.Context, *tenants.Caller, string, Body) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct {
		Resource
		Body Body
	}) (*Out, error) {
		return change(ctx, caller, in.ID, in.Body)
	})
}

// actRoute is changeRoute for a body that can be left out.
func actRoute[Body, Out any](s *Server, r route, act func(context.Context, *tenants.Caller, string, Body) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct {
		Resource
		Body *Body
	}) (*Out, error) {
		return act(ctx, caller, in.ID, orZero(in.Body))
	})
}

// createRoute adds an idempotent create.
func createRoute[Body, Out any](s *Server, r route, create func(context.Context, *tenants.Caller, Body, string) (*Out, error)) {
	r.status = http.StatusCreated
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct {
		Idempotent
		Body Body
	}) (*Out, error) {
		return create(ctx, caller, in.Body, in.Key)
	})
}

// createUnderRoute adds an idempotent create, with an optional body, under the resource in the path.
func createUnderRoute[Body, Out any](s *Server, r route, create func(context.Context, *tenants.Caller, string, Body, string) (*Out, error)) {
	r.status = http.StatusCreated
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct {
		Resource
		Idempotent
		Body *Body
	}) (*Out, error) {
		return create(ctx, caller, in.ID, orZero(in.Body), in.Key)
	})
}

// listUnderRoute adds a list under the resource in the path.
func listUnderRoute[Out any](s *Server, r route, list func(context.Context, *tenants.Caller, string, store.Paging) (*Out, error)) {
	restRoute(s, r, func(ctx context.Context, caller *tenants.Caller, in *struct {
		Resource
		store.Paging
	}) (*Out, error) {
		return list(ctx, caller, in.ID, in.Paging)
	})
}

func (s *Server) humaError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return &humaProblem{*s.door.Refuse(ctx, err)}
}

// exchange is a request on a streaming route.
type exchange struct {
	*Server
	ctx    context.Context
	caller *tenants.Caller
	w      http.ResponseWriter
	r      *http.Request
}

// streamRoute adds a route that net/http serves. serve returns an error only
// if it has written nothing.
func streamRoute[In any](s *Server, r route, serve func(exchange, *In) error) {
	operation := r.operation()
	operation.DefaultStatus = cmp.Or(r.status, http.StatusOK)
	operation.Responses = map[string]*huma.Response{
		strconv.Itoa(operation.DefaultStatus): {Description: http.StatusText(operation.DefaultStatus), Content: r.gives},
	}
	if r.takes != nil {
		operation.RequestBody = &huma.RequestBody{Content: r.takes}
		s.rawBodies[r.pattern] = true
	}
	huma.Register(s.streams, operation, func(_ context.Context, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(c huma.Context) {
			request, w := humago.Unwrap(c)
			if err := serve(exchange{s, request.Context(), door.Caller(request.Context()), w, request}, in); err != nil {
				s.writeProblem(w, request, err)
			}
		}}, nil
	})
}

// Inputs that many routes share. huma reads only exported fields, embedded ones too.
type (
	// Resource is the ID in a path.
	Resource struct {
		ID string `path:"id"`
	}
	// Idempotent makes a create safe to send again.
	Idempotent struct {
		Key string `header:"Idempotency-Key" maxLength:"255" doc:"Sending the same request with the same key within 24 hours creates nothing new"`
	}
)
