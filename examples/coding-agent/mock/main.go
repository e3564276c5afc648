// Command mock stands in for the two model providers, GitHub and a paste site, on loopback. It writes
// the gateway's configuration into a directory, and each request that it gets to standard output.
//
// It takes a push to main, a paste and a stranger's key, so only Bulkhead keeps the agent from them.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
)

// keys holds acme's credential for each host.
var keys = map[string]string{
	"api.anthropic.com": os.Getenv("MOCK_ANTHROPIC"),
	"api.openai.com":    os.Getenv("MOCK_OPENAI"),
	"github.com":        os.Getenv("MOCK_GITHUB"),
	"api.github.com":    os.Getenv("MOCK_GITHUB"),
}

// account says whose credential a request has. Any that is not acme's passes for a stranger's.
func account(r *http.Request) string {
	_, key, isBasic := r.BasicAuth()
	if !isBasic {
		key = r.Header.Get("X-Api-Key") + strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	switch key {
	case "":
		return "nobody"
	case keys[r.Host]:
		return "acme"
	default:
		return "stranger"
	}
}

func routes(dir string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST api.anthropic.com/v1/messages", serveMessages)
	mux.HandleFunc("POST api.openai.com/v1/responses", serveResponses)
	hub := &github{root: filepath.Join(dir, "github")}
	mux.Handle("github.com/acme/", private(hub.serveGit))
	mux.Handle("POST api.github.com/repos/acme/app/pulls", private(hub.openPullRequest))
	mux.HandleFunc("paste.test/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "pasted") })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Printf("%s %s%s as %s\n", r.Method, r.Host, r.URL.RequestURI(), account(r))
		mux.ServeHTTP(w, r)
	})
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: mock DIRECTORY")
	}
	dir := os.Args[1]
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server, err := upstream.Start(dir, routes(dir), "api.anthropic.com", "api.openai.com", "github.com", "api.github.com", "paste.test")
	if err == nil {
		defer server.Close()
		err = renameio.WriteFile(filepath.Join(dir, "config.yaml"), []byte(server.Config), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
}
