package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gofiber/fiber/v2"
	"github.com/valyala/fasthttp"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

type requestContextKey struct{}

// bridge serves a request through Fiber. Unlike Fiber's own adaptor, it passes on
// the context, so that a disconnect cancels the work.
func bridge(app *fiber.App) http.HandlerFunc {
	serve := app.Handler()
	return func(w http.ResponseWriter, r *http.Request) {
		var exchange fasthttp.RequestCtx
		exchange.Init2(noConn{}, nil, true)
		exchange.SetUserValue(requestContextKey{}, r.Context())
		request := &exchange.Request
		request.Header.SetMethod(r.Method)
		request.SetRequestURI(r.URL.RequestURI())
		request.Header.SetHost(r.Host)
		for name, values := range r.Header {
			for _, value := range values {
				request.Header.Add(name, value)
			}
		}
		// Only the API's bodies have been bounded, and only it has routes here.
		if door.Caller(r.Context()) != nil {
			body, _ := io.ReadAll(r.Body)
			request.SetBodyRaw(body)
		}

		serve(&exchange)

		for name, value := range exchange.Response.Header.All() {
			w.Header().Add(string(name), string(value))
		}
		w.WriteHeader(exchange.Response.StatusCode())
		_, _ = door.StallWriter{ResponseWriter: w}.Write(exchange.Response.Body())
	}
}

func restoreContext(c *fiber.Ctx) error {
	c.SetUserContext(c.Context().UserValue(requestContextKey{}).(context.Context))
	return c.Next()
}

func unrouted(c *fiber.Ctx, err error) error {
	refusal := problem.New(sdk.CodeNotFound, "no such route; see /openapi.json")
	if errors.Is(err, fiber.ErrMethodNotAllowed) {
		refusal = problem.New(sdk.CodeMethodNotAllowed, "this route does not take %s", c.Method())
	}
	return c.Status(refusal.Status).JSON(refusal, door.ProblemType)
}

// noConn stands in for the connection, which net/http owns.
type noConn struct{ net.Conn }

func (noConn) SetReadDeadline(time.Time) error { return nil }
func (noConn) LocalAddr() net.Addr             { return &net.TCPAddr{} }
func (noConn) RemoteAddr() net.Addr            { return &net.TCPAddr{} }
