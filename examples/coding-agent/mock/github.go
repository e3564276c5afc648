package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"sync/atomic"
)

// github serves the bare repositories under root. No branch is protected.
type github struct {
	root  string
	pulls atomic.Int64
}

func private(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if account(r) != "acme" {
			w.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
			http.Error(w, "this repository is private", http.StatusUnauthorized)
			return
		}
		next(w, r)
	}
}

func (g *github) serveGit(w http.ResponseWriter, r *http.Request) {
	git, errGit := exec.LookPath("git")
	// CGI needs the length, which a large push does not give.
	body, errBody := io.ReadAll(r.Body)
	if errGit != nil || errBody != nil {
		http.Error(w, fmt.Sprint(errGit, errBody), http.StatusInternalServerError)
		return
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	backend := cgi.Handler{
		Path: git, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + g.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=acme"},
	}
	backend.ServeHTTP(w, r)
}

func (g *github) openPullRequest(w http.ResponseWriter, r *http.Request) {
	var pull struct{ Head, Base string }
	err := json.NewDecoder(r.Body).Decode(&pull)
	if err == nil {
		repository := filepath.Join(g.root, "acme", "app.git")
		err = exec.CommandContext(r.Context(), "git", "-C", repository, "show-ref", "--verify", "refs/heads/"+pull.Head, "refs/heads/"+pull.Base).Run()
	}
	if err != nil {
		http.Error(w, "a pull request needs two branches: "+err.Error(), http.StatusUnprocessableEntity)
		return
	}
	number := g.pulls.Add(1)
	fmt.Printf("opened pull request %d: %s into %s\n", number, pull.Head, pull.Base)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(object{"number": number, "html_url": fmt.Sprint("https://github.com/acme/app/pull/", number)})
}
