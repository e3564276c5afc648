package ui

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// relayed are the routes of the API that a page can link to.
var relayed = regexp.MustCompile(`^(sessions/\w+/(terminal|files|files/archive|processes/\w+/recording)|` +
	`snapshots/\w+/files|templates/\w[\w.-]*/packages|` +
	`(artifacts|events)/\w+/content|approvals/\w+/body|assurance/runs/\w+/report|evidence/export|events/export|usage/csv)$`)

// api returns the address of a download or a terminal.
func (v *visit) api(path string, pairs ...string) string {
	return v.to("api") + "/" + path + query(append(pairs, "csrf", v.token(path))...)
}

// relay passes a download or a terminal on to the API, which never takes a cookie itself.
func (v *visit) relay() templ.Component {
	path, query := v.r.PathValue("path"), v.r.URL.Query()
	if !relayed.MatchString(path) {
		v.ok(problem.NotFound("page"))
	}
	if !v.ok(v.requireToken(path, query.Get("csrf"))) {
		return nil
	}
	query.Del("csrf")
	call := v.r.Clone(v.ctx)
	call.URL = &url.URL{Path: "/v1/" + path, RawQuery: query.Encode()}
	call.Header.Set("Authorization", "Bearer "+v.signIn)
	call.Header.Set(sdk.TenantHeader, v.caller.TenantID)
	reply, ours := &refusalCatcher{ResponseWriter: v.w}, v.w.Header().Clone()
	if v.API.ServeHTTP(reply, call); reply.refusal != nil {
		clear(v.w.Header())
		maps.Copy(v.w.Header(), ours)
		refusal := &sdk.Problem{}
		v.err, v.noted = cmp.Or(json.Unmarshal(reply.refusal.Bytes(), refusal), error(refusal)), true
	}
	return nil
}

// refusalCatcher keeps a problem document back, so that a person gets a page in its place.
type refusalCatcher struct {
	http.ResponseWriter
	refusal *bytes.Buffer
}

func (c *refusalCatcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *refusalCatcher) WriteHeader(status int) {
	if status >= http.StatusBadRequest && c.Header().Get("Content-Type") == "application/problem+json" {
		c.refusal = &bytes.Buffer{}
	} else {
		c.ResponseWriter.WriteHeader(status)
	}
}

func (c *refusalCatcher) Write(p []byte) (int, error) {
	if c.refusal != nil {
		return c.refusal.Write(p)
	}
	return c.ResponseWriter.Write(p)
}
