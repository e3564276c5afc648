package ui

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const pageSize = 50

// visit is one request of a person.
type visit struct {
	*Console
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
	signIn string
	caller *tenants.Caller
	// tenant is as the path has it, and empty in the operators' pages.
	tenant   string
	admitted bool
	upload   *upload
	// err is the first failure. It is shown in place of the page.
	err error
	// noted is whether the API has recorded that failure already.
	noted bool
}

func (v *visit) ok(err error) bool {
	v.err = cmp.Or(v.err, err)
	return v.err == nil
}

// got keeps a call's error for finish, and gives something that can be read either way.
func got[Result any](result *Result, err error) func(*visit) *Result {
	return func(v *visit) *Result {
		v.ok(err)
		return cmp.Or(result, new(Result))
	}
}

func (v *visit) can(action string) bool { return v.tenant != "" && v.caller.Can(action) }
func (v *visit) partial() bool          { return v.r.Header.Get("HX-Request") != "" }
func (v *visit) id() string             { return v.r.PathValue("id") }
func (v *visit) paging() store.Paging {
	return store.Paging{Cursor: v.field("cursor"), Limit: pageSize}
}

// nameOf falls back on the ID, for an identity that is gone.
func (v *visit) nameOf(identityID string) string {
	name, _ := v.Tenants.IdentityName(v.ctx, v.caller, identityID)
	return line(cmp.Or(name, identityID))
}

var everything = store.Paging{Limit: store.MaxPage}

// to returns the address of a page, given the elements of its path.
func (v *visit) to(elements ...string) string {
	address := root + "/" + url.PathEscape(cmp.Or(v.tenant, platform))
	for _, element := range elements {
		address += "/" + url.PathEscape(element)
	}
	return address
}

// query is for names and values, and leaves out empty ones.
func query(pairs ...string) string {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return strings.TrimSuffix("?"+values.Encode(), "?")
}

// here is this page's address with one parameter changed, from the start of its list.
func (v *visit) here(name, value string) string {
	values := v.r.URL.Query()
	values.Del("cursor")
	if values.Del(name); value != "" {
		values.Set(name, value)
	}
	return strings.TrimSuffix(v.r.URL.EscapedPath()+"?"+values.Encode(), "?")
}

func (v *visit) setPolicy(script, style string) {
	v.w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'"+script+"; style-src 'self'"+style+
		"; img-src 'self'; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'")
}

func (v *visit) goTo(address string) {
	if v.partial() {
		v.w.Header().Set("HX-Redirect", address)
	} else {
		http.Redirect(v.w, v.r, address, http.StatusSeeOther)
	}
}

// then ends a form that has done its work: at another page, or with none given, at the same one afresh.
func (v *visit) then(elements ...string) templ.Component {
	if v.err == nil && elements == nil && v.partial() {
		v.w.Header().Set("HX-Refresh", "true")
	} else if v.err == nil {
		v.goTo(v.to(elements...))
	}
	return nil
}

// applied is then for a change of rules, unless that is still to be confirmed.
func (v *visit) applied(r *sdk.Rollout, elements ...string) templ.Component {
	if r != nil && !r.Applied {
		return rollout(r)
	}
	return v.then(elements...)
}

// finish makes every control and direction-changing character visible, in the whole
// page at once, so that no template can forget to.
func (v *visit) finish(shown templ.Component) {
	var page bytes.Buffer
	status := http.StatusOK
	if v.err == nil && shown == nil {
		return
	} else if v.err == nil {
		v.ok(shown.Render(v.ctx, &page))
	}
	if v.err != nil {
		refusal := v.Door.Explain(v.ctx, v.err)
		v.noteRefusal(refusal)
		page.Reset()
		status = refusal.Status
		_ = v.failure(refusal).Render(v.ctx, &page)
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = door.StallWriter{ResponseWriter: v.w}.Write([]byte(text.VisibleLines(page.String())))
}

func (v *visit) noteRefusal(refusal *sdk.Problem) {
	call := audit.Call{Method: v.r.Method, Path: v.r.URL.EscapedPath(), Passive: v.r.Method == http.MethodGet}
	if strings.Contains(v.r.Pattern, "/sessions/{id}") {
		call.SessionID = v.id()
	}
	if known, ok := errors.AsType[tenants.Rejection](v.err); ok {
		call.TenantID, call.Actor = known.TenantID, known.Actor
	} else if v.admitted && v.tenant != "" {
		call.TenantID, call.Actor = v.caller.TenantID, v.caller.Actor()
	}
	if !v.noted {
		v.Audit.NoteRefusal(v.ctx, call, refusal)
	}
}

func (v *visit) failure(refusal *sdk.Problem) templ.Component {
	switch {
	case !v.partial():
		return v.failurePage(refusal)
	case !v.admitted && refusal.Status == http.StatusForbidden:
		v.w.Header().Set("HX-Refresh", "true") // whoever has been put out keeps nothing on screen
	case v.r.Method == http.MethodGet:
		v.w.Header().Set("HX-Reswap", "none") // what was live stays as it last was
	}
	return v.refusal(refusal)
}
