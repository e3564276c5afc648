package server

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/felixge/httpsnoop"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

var (
	requests     = telemetry.Counter("api_requests_total", "API calls that have been answered.", "operation", "status")
	requestTimes = telemetry.Timer("api_request_seconds", "How long they took. A stream's is its whole length.", "operation")
)

type operationKey struct{}

// observe counts and traces a call by its operation's ID. Its path and query are a tenant's data.
func observe(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	ctx, span := telemetry.Begin(r)
	defer span.End()
	operation := "none" // it was refused at the door, or has no route
	answer := httpsnoop.CaptureMetrics(serve, w, r.WithContext(context.WithValue(ctx, operationKey{}, &operation)))
	requests.WithLabelValues(operation, strconv.Itoa(answer.Code)).Inc()
	requestTimes.WithLabelValues(operation).Observe(answer.Duration.Seconds())
	span.SetName(operation)
	span.SetAttributes(attribute.Int("http.response.status_code", answer.Code))
	if answer.Code >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, "")
	}
}

// named is observe for a door whose calls all count as one operation.
func named(operation string, handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		observe(w, r, func(w http.ResponseWriter, r *http.Request) {
			*r.Context().Value(operationKey{}).(*string) = operation
			handler.ServeHTTP(w, r)
		})
	})
}

func nameOperation(c huma.Context, next func(huma.Context)) {
	if operation, ok := c.Context().Value(operationKey{}).(*string); ok {
		*operation = c.Operation().OperationID
	}
	next(c)
}

// Ready needs only the database: without Redis or S3, most calls still work, kills among them.
func (s *Server) Ready(ctx context.Context) error {
	if s.Stopping.Load() {
		return errors.New("the server is stopping")
	} else if s.database.check(ctx, s.Tenants.DB) != nil {
		return errors.New("the database is out of reach")
	}
	return nil
}

// lastPing keeps a flood of probes, which need no credential, off the database.
type lastPing struct {
	mu  sync.Mutex
	at  time.Time
	err error
}

func (p *lastPing) check(ctx context.Context, db *store.DB) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.at) > 100*time.Millisecond {
		p.err = db.Ping(context.WithoutCancel(ctx))
		p.at = time.Now()
	}
	return p.err
}
