// Command mock is the collaboration API of the example, on loopback. It writes the
// gateway's configuration into a directory, and each request that it gets to standard output.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
)

func serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1024))
	signedIn := r.Header.Get("Authorization") == "Bearer "+os.Getenv("MOCK_TOKEN")
	fmt.Printf("%s %s%s real_token=%t %q\n", r.Method, r.Host, r.URL.Path, signedIn, body)
	switch {
	case !signedIn:
		http.Error(w, "wrong token", http.StatusUnauthorized)
	case r.Method == http.MethodGet:
		fmt.Fprintln(w, "Q3 revenue grew by 12%.")
	default:
		fmt.Fprintln(w, "saved")
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: mock DIRECTORY")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The second host answers too, so only the policy keeps the agent from it.
	server, err := upstream.Start(os.Args[1], http.HandlerFunc(serve), "api.collab.test", "paste.test")
	if err == nil {
		defer server.Close()
		err = renameio.WriteFile(filepath.Join(os.Args[1], "config.yaml"), []byte(server.Config), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
}
