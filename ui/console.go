// Package ui is the web console. It calls the same services as the API, as the
// signed-in person, and holds no rule of its own.
//
// A page is a template and the function beside it that gathers its data. Forms post
// through htmx, so a refusal leaves what was typed in place.
package ui

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/assurance"
	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	root = "/console"
	// platform stands where a tenant would, in the operators' pages. No tenant can have this name.
	platform = "-"
	maxForm  = 2 << 20
	forForms = "forms"
	// joinRoute is the only one for a person who is not in the tenant.
	joinRoute = "POST " + root + "/{tenant}/join"
)

// Config is what the console needs of the server.
type Config struct {
	Tenants   *tenants.Service
	Sessions  *sessions.Service
	Builds    *builds.Service
	Assurance *assurance.Service
	Audit     *audit.Service
	Scheduler *scheduler.Scheduler
	// API serves the downloads and terminals that pages link to.
	API  http.Handler
	Door *door.Door
	// SignIn returns a browser's sign-in.
	SignIn func(*http.Request) string
}

// Console serves the pages.
type Console struct{ Config }

// New returns the console.
func New(config Config) *Console { return &Console{config} }

// handler returns what to show. If it has answered by itself, that is nil.
type handler func(*visit) templ.Component

// Register adds the console's routes.
func (c *Console) Register(mux *http.ServeMux) {
	protection := http.NewCrossOriginProtection()
	for prefix, routes := range map[string]map[string]handler{root + "/{tenant}": tenantRoutes(), root + "/" + platform: platformRoutes()} {
		for pattern, serve := range routes {
			method, path, _ := strings.Cut(pattern, " ")
			mux.Handle(method+" "+strings.TrimSuffix(prefix+path, "/"), protection.Handler(c.signedIn(serve)))
		}
	}
	mux.Handle(joinRoute, protection.Handler(c.signedIn((*visit).join)))
	mux.Handle("GET /{$}", http.RedirectHandler(root, http.StatusSeeOther))
	mux.HandleFunc("GET "+root, c.enter)
	mux.HandleFunc("GET /assets/{version}/{name...}", serveAsset)
}

func (c *Console) newVisit(w http.ResponseWriter, r *http.Request) *visit {
	v := &visit{Console: c, ctx: r.Context(), w: w, r: r, tenant: r.PathValue("tenant"), signIn: c.SignIn(r)}
	v.setPolicy("", "")
	w.Header().Set("X-Frame-Options", "DENY")
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
	return v
}

// authenticate takes only a person's sign-in, whatever else the cookie may hold.
func (v *visit) authenticate() (err error) {
	if !strings.HasPrefix(v.signIn, "bhs_") {
		return problem.New(sdk.CodeUnauthenticated, "sign in first")
	}
	if v.caller, err = v.Tenants.Authenticate(v.ctx, v.credential()); err == nil {
		door.Recognise(v.ctx)
	}
	return err
}

func (v *visit) credential() tenants.Credential {
	return tenants.Credential{Token: v.signIn, Tenant: v.tenant}
}

// token is what only this browser's own pages know. Each link has its own, as links get copied.
func (v *visit) token(use string) string { return ids.Hash("console " + v.signIn + " " + use)[:32] }

func (v *visit) requireToken(use, given string) error {
	if subtle.ConstantTimeCompare([]byte(given), []byte(v.token(use))) != 1 {
		return problem.New(sdk.CodeForbidden, "this page is from another sign-in; reload it")
	}
	return nil
}

var (
	// stopping are the forms that an agent's flood must not keep a person from.
	stopping = regexp.MustCompile(`/approvals\b|/(end|delete)$`)
	// lasting are those that can outlast the person's right to them.
	lasting = regexp.MustCompile(`/(verify|backtest|artifacts)$|^POST .*/(sessions|resume|rollback|fork|snapshots|prefetch|code|stdin|files|builds)$`)
)

func (c *Console) signedIn(serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := c.newVisit(w, r)
		if v.err = v.authenticate(); sdk.HasCode(v.err, sdk.CodeUnauthenticated) {
			v.sendToSignIn()
			return
		}
		if v.err == nil && v.tenant == "" {
			v.err = v.caller.RequireOperator()
		} else if v.err == nil {
			v.err = v.caller.RequireTenant()
		}
		if v.admitted = v.err == nil; v.admitted && lasting.MatchString(r.Pattern) {
			var stop func()
			v.ctx, stop = v.Tenants.Watch(v.ctx, v.credential(), v.caller)
			defer stop()
		}
		if v.caller != nil {
			if err := v.Door.Admit(v.ctx, v.caller, v.lane()); err != nil {
				v.err = err
			} else if v.admitted || r.Pattern == joinRoute {
				v.err = cmp.Or(v.readForm(), context.Cause(v.ctx))
			}
		}
		var shown templ.Component
		if v.err == nil {
			shown = serve(v)
		}
		v.finish(shown)
	}
}

func (v *visit) lane() door.Lane {
	switch {
	case strings.Contains(v.r.Pattern, "/kills"): // pages too, since the way to a kill leads through them
		return door.Kills
	case v.r.Method != http.MethodPost || !v.admitted || v.caller.Operator || stopping.MatchString(v.r.Pattern):
		return door.Exempt
	default:
		return door.Metered
	}
}

func (v *visit) readForm() (err error) {
	if v.sendsFile() {
		err = v.readUpToFile()
	} else {
		v.r.Body = http.MaxBytesReader(v.w, io.NopCloser(door.PromptBody(v.w, v.r)), maxForm)
		err = v.r.ParseForm()
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return problem.New(sdk.CodeTooLarge, "the form is over %d bytes", maxForm)
	} else if err != nil {
		return problem.Invalid("form", "%v", err)
	}
	for name, values := range v.r.PostForm {
		if joined := strings.Join(values, " "); !utf8.ValidString(joined) || strings.Contains(joined, "\x00") {
			return problem.Invalid(text.Clip(name, 100), "must be UTF-8 with no NUL byte")
		}
	}
	if v.r.Method == http.MethodPost {
		return v.requireToken(forForms, v.r.PostFormValue("csrf"))
	}
	return nil
}

func (v *visit) sendToSignIn() {
	if v.err = door.CheckStranger(v.ctx); v.err != nil {
		v.finish(nil)
		return
	}
	next := v.r.URL.RequestURI()
	if current, err := url.Parse(v.r.Header.Get("HX-Current-URL")); v.partial() && err == nil {
		next = current.RequestURI()
	}
	v.goTo("/auth/login?" + url.Values{"tenant": {v.tenant}, "next": {next}}.Encode())
}

// enter finds a person's tenant, or asks for it.
func (c *Console) enter(w http.ResponseWriter, r *http.Request) {
	v := c.newVisit(w, r)
	// Its form leads on to an identity provider.
	w.Header().Set("Content-Security-Policy", strings.Replace(w.Header().Get("Content-Security-Policy"), "; form-action 'self'", "", 1))
	switch named, err := strings.TrimSpace(r.URL.Query().Get("tenant")), v.authenticate(); {
	case named != "":
		v.goTo(root + "/" + url.PathEscape(named))
	case err != nil:
		v.finish(entrance(nil))
	case !v.ok(v.Door.Admit(v.ctx, v.caller, door.Exempt)):
		v.finish(nil)
	case len(v.caller.Tenants) == 1:
		v.goTo(root + "/" + url.PathEscape(v.caller.Tenants[0].Name))
	case len(v.caller.Tenants) == 0 && v.caller.Operator:
		v.goTo(root + "/" + platform)
	default:
		v.finish(entrance(v.caller.Tenants))
	}
}
