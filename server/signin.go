package server

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// The API never accepts these cookies, so no other site can call it with them.
const (
	signInCookie  = "bulkhead_sign_in"
	pendingCookie = "bulkhead_pending"
	homePage      = "/auth/me"
)

func (s *Server) signInRoutes() {
	for pattern, serve := range map[string]pageHandler{
		"GET /auth/login":                s.beginSignIn,
		"GET /auth/callback/{issuer...}": s.finishSignIn,
		"GET " + homePage:                s.signedIn(showMe),
		"POST /auth/logout":              s.signedIn(s.signOut),
		"GET /auth/device":               s.signedIn(s.askAboutDevice),
		"POST /auth/device":              s.signedIn(s.decideDevice),
	} {
		s.mux.Handle(pattern, http.NewCrossOriginProtection().Handler(s.page(serve)))
	}
	s.mux.HandleFunc("POST /auth/device/code", s.beginDeviceLogin)
	s.mux.HandleFunc("POST /auth/device/token", s.pollDeviceLogin)
}

// cookie names a cookie. Over TLS, its prefix keeps sibling hosts from setting it.
func (s *Server) cookie(name string) *http.Cookie {
	cookie := &http.Cookie{Name: name, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if strings.HasPrefix(s.Tenants.URL, "https://") {
		cookie.Name, cookie.Secure = "__Host-"+name, true
	}
	return cookie
}

// setCookie with a negative lifetime removes it.
func (s *Server) setCookie(w http.ResponseWriter, name, value string, lifetime time.Duration) {
	cookie := s.cookie(name)
	cookie.Value, cookie.MaxAge = value, int(lifetime.Seconds())
	http.SetCookie(w, cookie)
}

func (s *Server) readCookie(r *http.Request, name string) string {
	if cookie, err := r.Cookie(s.cookie(name).Name); err == nil {
		return cookie.Value
	}
	return ""
}

func (s *Server) beginSignIn(w http.ResponseWriter, r *http.Request) error {
	if err := door.CheckStranger(r.Context()); err != nil {
		return err
	}
	query := r.URL.Query()
	choice := query.Get("issuer")
	if choice == "" {
		choices, err := s.Tenants.SignInChoices(r.Context(), query.Get("tenant"))
		if err != nil {
			return err
		}
		if len(choices) != 1 {
			chooser := view{Title: "Sign in", Text: "Choose where you have an account."}
			for _, name := range choices {
				query.Set("issuer", name)
				chooser.Links = append(chooser.Links, link{name, "/auth/login?" + query.Encode()})
			}
			return chooser.render(w, http.StatusOK)
		}
		choice = choices[0]
	}
	page, pending, err := s.Tenants.BeginSignIn(r.Context(), query.Get("tenant"), choice, localPath(query.Get("next")))
	if err != nil {
		return err
	}
	s.setCookie(w, pendingCookie, pending, tenants.FlowLifetime)
	http.Redirect(w, r, page, http.StatusSeeOther)
	return nil
}

// localPath keeps a sign-in from ending on another site. Browsers read a
// backslash as a slash, and skip tabs.
func localPath(next string) string {
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) ||
		len(next) > 1024 || tenants.CheckLine("next", next) != nil {
		return homePage
	}
	return next
}

func (s *Server) finishSignIn(w http.ResponseWriter, r *http.Request) error {
	if err := door.CheckStranger(r.Context()); err != nil {
		return err
	}
	query := r.URL.Query()
	secret, next, err := s.Tenants.FinishSignIn(r.Context(), tenants.Callback{
		Path: r.PathValue("issuer"), Pending: s.readCookie(r, pendingCookie),
		State: query.Get("state"), Code: query.Get("code"), Refusal: query.Get("error"),
	})
	if err != nil {
		return err
	}
	s.setCookie(w, pendingCookie, "", -time.Second)
	s.setCookie(w, signInCookie, secret, tenants.SignInLifetime)
	http.Redirect(w, r, next, http.StatusSeeOther)
	return nil
}

// signedIn sends a browser that has no sign-in for the tenant to get one, and back.
func (s *Server) signedIn(serve func(http.ResponseWriter, *http.Request, *tenants.Caller) error) pageHandler {
	return func(w http.ResponseWriter, r *http.Request) error {
		query := r.URL.Query()
		var tenant *string
		if r.Method == http.MethodGet && r.URL.Path != homePage {
			tenant = new(query.Get("tenant")) // the one that the device asked for
		}
		caller, err := s.Tenants.AuthenticateBrowser(r.Context(), s.readCookie(r, signInCookie), tenant)
		if sdk.HasCode(err, sdk.CodeUnauthenticated) && r.Method == http.MethodGet {
			login := url.Values{"next": {r.URL.RequestURI()}, "tenant": {query.Get("tenant")}, "issuer": {query.Get("issuer")}}
			http.Redirect(w, r, "/auth/login?"+login.Encode(), http.StatusSeeOther)
			return nil
		} else if err != nil {
			return err
		}
		door.Recognise(r.Context())
		if err := s.door.Admit(r.Context(), caller, door.Exempt); err != nil {
			return err
		}
		return serve(w, r, caller)
	}
}

func showMe(w http.ResponseWriter, _ *http.Request, caller *tenants.Caller) error {
	var names []string
	for _, tenant := range caller.Tenants {
		names = append(names, tenant.Name)
	}
	roles := slices.Clone(caller.Roles)
	if caller.Operator {
		roles = append(roles, sdk.RoleOperator)
	}
	return view{
		Title: "Signed in as " + caller.Name,
		Facts: []fact{
			{"Issuer", caller.Issuer}, {"Subject", caller.Subject},
			{"Tenants", cmp.Or(strings.Join(names, ", "), "none")}, {"Roles", cmp.Or(strings.Join(roles, ", "), "none")},
		},
		Links: []link{{"Open the console", "/console"}}, Action: "/auth/logout", Buttons: []button{{Label: "Sign out"}},
	}.render(w, http.StatusOK)
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request, caller *tenants.Caller) error {
	if err := s.Tenants.SignOut(r.Context(), caller); err != nil {
		return err
	}
	s.setCookie(w, signInCookie, "", -time.Second)
	return view{Title: "Signed out", Links: []link{{"Sign in again", "/console"}}}.render(w, http.StatusOK)
}
