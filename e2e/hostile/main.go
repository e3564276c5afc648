// Command hostile stands in for the guest agent in tests. It is honest until /tmp/mood
// names one of its moods, and from then on answers every call in that one.
package main

import (
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/guest"
)

func main() {
	honest := guest.Config{Listen: "127.0.0.1:7", Worker: "127.0.0.1"}
	listen := flag.String("listen", "", "")
	flag.String("worker", "", "")
	flag.StringVar(&honest.User, "user", "", "")
	flag.StringVar(&honest.Workdir, "workdir", "/", "")
	flag.Parse()
	honest.Writable = flag.Args()
	go func() { log.Fatal(guest.Serve(honest)) }()

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: honest.Listen})
	proxy.FlushInterval = -1
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _ := os.ReadFile("/tmp/mood")
		mood := moods[string(name)]
		if mood == nil {
			proxy.ServeHTTP(w, r)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, _ = io.Copy(conn, mood())
	})))
}
