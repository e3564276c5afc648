package server

import (
	"cmp"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const linkCookie = "bulkhead_link"

// linkLabel is what comes before the links' domain in a request's host, if that is under it.
func (s *Server) linkLabel(r *http.Request) (label string, under bool) {
	host, _, _ := strings.Cut(strings.ToLower(r.Host), ":")
	label, under = strings.CutSuffix(strings.TrimSuffix(host, "."), "."+s.Sessions.LinkDomain)
	return label, under && s.Sessions.LinkDomain != ""
}

// serveLink is all that is served under the links' domain. It returns an error only if it has written nothing.
func (s *Server) serveLink(w http.ResponseWriter, r *http.Request, label string) error {
	query, header := r.URL.Query().Get(sdk.LinkTokenParameter), r.Header.Get(sdk.LinkTokenHeader)
	visit, err := s.Sessions.FindLink(r.Context(), label, cmp.Or(header, query, s.readCookie(r, linkCookie)))
	if err == nil {
		err = s.door.Admit(r.Context(), visit.Payer(), door.Metered)
	}
	if err != nil { // a visitor who is turned away counts as a stranger, since the link took a lookup
		return err
	}
	door.Recognise(r.Context())
	switch {
	case query != "" && !visit.Public && r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate":
		// The page must not find the token in its own address.
		s.setCookie(w, linkCookie, cmp.Or(header, query), time.Until(visit.ExpiresAt))
		w.Header().Set("Location", "//"+r.Host+withoutToken(r.URL).RequestURI())
		w.WriteHeader(http.StatusSeeOther)
		return nil
	case header+query == "" && !visit.Public && fromElsewhere(r):
		return problem.New(sdk.CodeForbidden, "a private link takes no request from another site's page")
	}
	from, _, _ := net.SplitHostPort(r.RemoteAddr)
	ctx, port, err := visit.Request(r.Context(), r.Method, r.URL.EscapedPath(), from)
	if err != nil {
		return err
	}
	s.proxyToPort(w, r.WithContext(ctx), port)
	return nil
}

// proxyToPort must only ever answer on a host under the links' domain.
func (s *Server) proxyToPort(w http.ResponseWriter, r *http.Request, port *sessions.Port) {
	ctx := r.Context()
	_ = http.NewResponseController(w).EnableFullDuplex()
	if r.ContentLength != 0 {
		r.Body = io.NopCloser(door.PatientBody(w, r))
	}
	(&httputil.ReverseProxy{
		Transport: transportTo(ctx, port), FlushInterval: -1, Rewrite: s.intoSandbox, ModifyResponse: outOfSandbox, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) { s.writeProblem(w, r, explainPort(ctx, err)) },
	}).ServeHTTP(door.StallWriter{ResponseWriter: w}, r)
}

// fromElsewhere guards what a cookie lets in. To a browser all links are one site, so SameSite would let one workload's page call another's.
func fromElsewhere(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		_, host, _ := strings.Cut(origin, "://")
		return !strings.EqualFold(host, r.Host)
	}
	opened := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return strings.HasSuffix(r.Header.Get("Sec-Fetch-Site"), "-site") && !opened
}

func withoutToken(target *url.URL) *url.URL {
	plain := *target
	plain.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(target.RawQuery, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		return name == sdk.LinkTokenParameter
	}), "&")
	return &plain
}

func isOurCookie(pair string) bool {
	return strings.HasPrefix(strings.TrimPrefix(strings.TrimSpace(pair), "__Host-"), "bulkhead_")
}

// intoSandbox takes out every credential of the platform, including one that a client has sent by mistake.
func (s *Server) intoSandbox(r *httputil.ProxyRequest) {
	r.Out.URL = withoutToken(r.In.URL)
	r.Out.URL.Scheme, r.Out.URL.Host = "http", "sandbox"
	header := r.Out.Header
	scheme, _, _ := strings.Cut(s.Tenants.URL, ":")
	header.Set("X-Forwarded-Proto", scheme)
	header.Set("X-Forwarded-Host", r.In.Host)
	for name, values := range header {
		if strings.HasPrefix(name, "Bulkhead-") || (name != "Cookie" && slices.ContainsFunc(values, tenants.HoldsCredential)) {
			header.Del(name)
		}
	}
	if token, err := door.BearerToken(r.In); err == nil && strings.Count(token, ".") == 2 && s.Tenants.MayAccept(r.In.Context(), token) {
		header.Del("Authorization")
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), ";"), ";"), func(pair string) bool {
		return pair == "" || isOurCookie(pair) || tenants.HoldsCredential(pair)
	})
	if header.Del("Cookie"); len(cookies) > 0 {
		header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
}

// outOfSandbox keeps a workload's cookies to its own host, and whatever else would reach the whole domain out.
func outOfSandbox(reply *http.Response) error {
	set := reply.Header.Values("Set-Cookie")
	for _, name := range []string{"Set-Cookie", "Clear-Site-Data", "Alt-Svc", "Strict-Transport-Security"} {
		reply.Header.Del(name)
	}
	for _, line := range slices.DeleteFunc(set, isOurCookie) {
		pair, attributes, _ := strings.Cut(line, ";")
		kept := slices.DeleteFunc(strings.Split(attributes, ";"), func(attribute string) bool {
			return attribute == "" || strings.HasPrefix(strings.ToLower(strings.TrimSpace(attribute)), "domain")
		})
		reply.Header.Add("Set-Cookie", strings.Join(append([]string{pair}, kept...), ";"))
	}
	return nil
}
