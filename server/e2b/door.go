// Package e2b speaks E2B's API, so that programs written for it need only other
// variables. Every call is made on the services as its caller. What they cannot do
// is refused, and never ignored. docs/e2b.md lists the differences.
package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Prefix is the path that E2B's three URL variables end in.
const Prefix = "/e2b"

// Door serves E2B's API.
type Door struct {
	*door.Door
	builds   *builds.Service
	sessions *sessions.Service
	proxy    func(http.ResponseWriter, *http.Request, *sessions.Port)
	// control is the API itself, and envd the agent that E2B would have in each sandbox.
	control, envd *http.ServeMux
	turns         turns.ByKey
}

// New takes the way to pass a request on to a port.
func New(shared *door.Door, services *builds.Service, proxy func(http.ResponseWriter, *http.Request, *sessions.Port)) *Door {
	d := &Door{Door: shared, builds: services, sessions: services.Service, proxy: proxy, control: http.NewServeMux(), envd: http.NewServeMux()}
	d.sandboxRoutes()
	d.templateRoutes()
	d.secretRoutes()
	d.volumeRoutes()
	d.processRoutes()
	d.fileRoutes()
	d.interpreterRoutes()
	for _, mux := range []*http.ServeMux{d.control, d.envd} {
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			writeError(w, r, http.StatusNotImplemented, fmt.Sprintf("Bulkhead does not have E2B's %s %.100s", r.Method, r.URL.Path))
		})
	}
	return d
}

// Claims reports whether a request to the platform's own host is for this door. A signed URL has no prefix.
func Claims(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, Prefix+"/") || r.URL.Path == "/files" || r.Header.Get(sandboxHeader) != ""
}

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.URL.Path, r.URL.RawPath = strings.TrimPrefix(r.URL.Path, Prefix), strings.TrimPrefix(r.URL.RawPath, Prefix)
	if id := r.Header.Get(sandboxHeader); id != "" || r.URL.Path == "/files" {
		d.serveEnvd(w, r, id, cmp.Or(r.Header.Get(portHeader), envdPort))
	} else {
		d.control.ServeHTTP(w, r)
	}
}

// call is a request whose caller is known.
type call struct {
	*Door
	ctx    context.Context
	caller *tenants.Caller
	w      http.ResponseWriter
	r      *http.Request
	// sessionID is what it is about, if it is about a sandbox.
	sessionID string
}

// enter lets the token's holder in, and has serve answer. That returns an error only if it has written nothing.
func (d *Door) enter(w http.ResponseWriter, r *http.Request, token, sessionID string, serve func(call) error) *sdk.Problem {
	passive := r.Method == http.MethodGet && path.Base(r.URL.Path) != "files" && path.Base(r.URL.Path) != "file"
	r, leave, err := d.Enter(r, token, audit.Call{SessionID: sessionID, Passive: passive})
	defer leave()
	caller := door.Caller(r.Context())
	// A flood must not keep its owner from ending it.
	if err == nil && r.Pattern == killRoute && caller.TaskID == "" {
		err = d.Admit(r.Context(), caller, door.Exempt)
	} else if err == nil {
		err = d.Admit(r.Context(), caller, door.Metered)
	}
	if err == nil {
		err = serve(call{d, r.Context(), caller, w, r, sessionID})
	}
	if err == nil {
		return nil
	}
	return d.Refuse(r.Context(), err)
}

// handle adds a route of the API, whose credential is found by find.
func (d *Door) handle(pattern string, find func(*http.Request) (string, error), serve func(call) error) {
	d.control.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		token, err := find(r)
		var refusal *sdk.Problem
		if err = cmp.Or(err, door.CheckQuery(r)); err != nil {
			refusal = d.Explain(r.Context(), err)
		} else {
			refusal = d.enter(w, r, token, sessionID(r.PathValue("sandbox")), serve)
		}
		if refusal != nil {
			writeProblem(w, r, refusal)
		}
	})
}

func apiKey(r *http.Request) (string, error) {
	if key := strings.TrimSpace(r.Header.Get("X-API-Key")); key != "" {
		return key, nil
	}
	return "", problem.New(sdk.CodeUnauthenticated, "send a Bulkhead API key in the header X-API-Key")
}

// route adds a call of the API with a JSON body, or none. A nil reply is no content.
func route[Body any](d *Door, pattern string, status int, serve func(call, Body) (any, error)) {
	d.handle(pattern, apiKey, func(c call) error { return answer(c, status, serve) })
}

type none struct{}

func answer[Body any](c call, status int, serve func(call, Body) (any, error)) error {
	var body Body
	if err := door.BufferJSON(c.w, c.r); err != nil {
		return err
	} else if err := decode(c.r.Body, &body); err != nil {
		return err
	}
	reply, err := serve(c, body)
	if err == nil {
		door.WriteJSON(c.w, status, reply)
	}
	return err
}

// decode refuses a field that it does not know, which would otherwise be an option ignored.
func decode(body io.Reader, into any) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return problem.Invalid("body", "%.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// A sandbox's ID is its session's without the prefix, whose underscore no certificate's wildcard would match.
const sessionPrefix = "ses_"

func sandboxID(sessionID string) string { return strings.TrimPrefix(sessionID, sessionPrefix) }

func sessionID(sandbox string) string {
	if sandbox == "" {
		return ""
	}
	return sessionPrefix + sandboxID(sandbox)
}
