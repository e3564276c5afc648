package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
)

// Traces says where spans go.
type Traces struct {
	// URL is an OTLP collector's, over HTTP.
	URL string `yaml:"url"`
	// Ratio is the share of API calls that are traced.
	Ratio float64 `yaml:"ratio"`
}

// tracer is set once, before anything is served. It is not the global one, which containerd's client would use.
var tracer = noop.NewTracerProvider().Tracer("")

// Start sends spans, if a URL is set, until stop is called.
func (t Traces) Start(ctx context.Context, service string, log *slog.Logger) (stop func(), _ error) {
	if t.URL == "" {
		return func() {}, nil
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimSuffix(t.URL, "/"), "/v1/traces")+"/v1/traces"))
	if err != nil {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot send traces", "error", err) }))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(t.Ratio))),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service), attribute.String("service.version", version.Version))))
	tracer = provider.Tracer("bulkhead")
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_ = provider.Shutdown(ctx)
	}, nil
}

// Begin starts the trace of an API call. A caller's own trace is linked, and not joined, so that they cannot choose what is sampled.
func Begin(r *http.Request) (context.Context, trace.Span) {
	theirs := propagation.TraceContext{}.Extract(context.Background(), propagation.HeaderCarrier(r.Header))
	return tracer.Start(r.Context(), "api", trace.WithSpanKind(trace.SpanKindServer), trace.WithLinks(trace.LinkFromContext(theirs)))
}

// Step adds a span to the trace that ctx is in, if it is in one.
func Step(ctx context.Context, name string) (_ context.Context, end func()) {
	if !trace.SpanContextFromContext(ctx).IsSampled() {
		return ctx, func() {}
	}
	ctx, span := tracer.Start(ctx, name)
	return ctx, func() { span.End() }
}

// Carry passes traces on to a worker or another server.
type Carry struct{ *http.Transport }

// RoundTrip takes a request that is its own to change.
func (c Carry) RoundTrip(r *http.Request) (*http.Response, error) {
	propagation.TraceContext{}.Inject(r.Context(), propagation.HeaderCarrier(r.Header))
	return c.Transport.RoundTrip(r)
}

// Continue is the other end of Carry. Its spans are named by route, never by path.
func Continue(routes *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Traceparent") != "" {
			_, pattern := routes.Handler(r)
			ctx, end := Step(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), pattern)
			defer end()
			r = r.WithContext(ctx)
		}
		routes.ServeHTTP(w, r)
	})
}
