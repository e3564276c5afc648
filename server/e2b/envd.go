package e2b

import (
	"context"
	"maps"
	"net/http"
	"path"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

const (
	sandboxHeader, portHeader = "E2b-Sandbox-Id", "E2b-Sandbox-Port"
	// The door itself answers for these two ports.
	envdPort, interpreterPort = "49983", "49999"
)

type callKey struct{}

// serveEnvd answers for the agent that E2B has in each sandbox. Its requests bring the sandbox's token, or what was made from that.
func (d *Door) serveEnvd(w http.ResponseWriter, r *http.Request, sandbox, port string) {
	found, err := holder{sessionID: sessionID(sandbox), token: r.Header.Get("X-Access-Token")}, door.CheckQuery(r)
	switch {
	case err != nil:
	case port != envdPort && port != interpreterPort:
		err = problem.Invalid(portHeader, "a sandbox's own ports are served only on hosts of their own; use getHost")
	case r.URL.Path == "/files" && r.URL.Query().Has("signature"):
		w.Header().Set("Access-Control-Allow-Origin", "*") // it is for pages elsewhere, and no cookie counts here
		found, err = d.findBySignature(r, found.sessionID)
	case sandbox != "" && found.token != "":
	case sandbox != "" && strings.HasPrefix(r.URL.Path, "/contexts") && r.Header.Get(trafficHeader) != "":
		found, err = d.findByTraffic(r, found.sessionID)
	default:
		err = problem.New(sdk.CodeUnauthenticated, "send the headers %s and X-Access-Token, or a signed URL", sandboxHeader)
	}
	if err != nil {
		writeProblem(w, r, d.Explain(r.Context(), err))
		return
	}
	refusal := d.enterSandbox(w, r, found, func(c call) (err error) {
		d.envd.ServeHTTP(w, c.r.WithContext(context.WithValue(c.ctx, callKey{}, func(serve func(call) error, routed *http.Request) {
			c.r = routed
			err = serve(c)
		})))
		return err
	})
	if refusal != nil {
		status, message := envdError(refusal)
		writeError(w, r, status, message)
	}
}

// enterSandbox answers alike for a wrong token and for a sandbox that has gone.
func (d *Door) enterSandbox(w http.ResponseWriter, r *http.Request, found holder, serve func(call) error) *sdk.Problem {
	if found.token == "" {
		return d.Explain(r.Context(), problem.NotFound("sandbox for this token"))
	}
	return d.enter(w, r, found.token, found.sessionID, serve)
}

// inside adds a route of envd.
func (d *Door) inside(pattern string, serve func(call) error) {
	d.envd.HandleFunc(pattern, func(_ http.ResponseWriter, r *http.Request) {
		r.Context().Value(callKey{}).(func(func(call) error, *http.Request))(serve, r)
	})
}

// user is whom a request is to act as, or empty for the template's.
func (c call) user() string {
	name, _, _ := c.r.BasicAuth()
	return name
}

// fromHome makes a relative path start at the user's home, as E2B's do.
func fromHome(name string) string {
	if path.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/") {
		return name
	}
	return "~/" + name
}

// env adds what only a call can know: a fork has the variables of its original.
func (c call) env(given map[string]string) map[string]string {
	env := map[string]string{"E2B_SANDBOX_ID": sandboxID(c.sessionID)}
	maps.Copy(env, given)
	return env
}

func (c call) health() error {
	session, err := c.liveSession()
	if err == nil && session.State != sdk.StateRunning {
		return problem.New(sdk.CodeSessionPaused, "it is %s", session.State)
	} else if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
