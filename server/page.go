package server

import (
	"crypto/sha256"
	_ "embed" // for the page and its style
	"encoding/base64"
	"html/template"
	"io"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style": func() template.CSS { return template.CSS(pageStyle) },
	}).Parse(pageSource))
	styleHash  = sha256.Sum256([]byte(pageStyle))
	pagePolicy = "default-src 'none'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; style-src 'sha256-" +
		base64.StdEncoding.EncodeToString(styleHash[:]) + "'"
)

// view is one of the few pages of signing in.
type view struct {
	Title, Text string
	Facts       []fact
	Links       []link
	// Action is where Buttons post to, with UserCode.
	Action, UserCode string
	Buttons          []button
	// AskCode shows a field for a device's code, which goes on with Tenant.
	AskCode bool
	Tenant  string
}

type (
	fact   struct{ Name, Value string }
	link   struct{ Label, URL string }
	button struct{ Label, Decision string }
)

func (v view) render(w http.ResponseWriter, status int) error {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", pagePolicy)
	w.WriteHeader(status)
	_ = pageTemplate.Execute(door.StallWriter{ResponseWriter: w}, v) // it fails only if the browser has left
	return nil
}

type pageHandler func(http.ResponseWriter, *http.Request) error

// page shows a handler's failure as a page too.
func (s *Server) page(serve pageHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Referrer-Policy", "same-origin")
		boundForm(w, r)
		if err := serve(w, r); err != nil {
			p := s.door.Explain(r.Context(), err)
			_ = view{Title: "That did not work", Text: p.Detail}.render(w, p.Status)
		}
	}
}

// boundForm bounds a body that anyone may send.
func boundForm(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, io.NopCloser(door.PromptBody(w, r)), 16<<10)
}
