package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"testing"
)

// compare runs the same client directly, through a plain TCP relay and through the gateway.
func compare(b *testing.B, size int) {
	block := make([]byte, min(size, 1<<20))
	w := newWorld(b)
	upstream := w.serve(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(size))
		for range size / len(block) {
			_, _ = w.Write(block)
		}
	}, "api.test:443").Listener.Addr().String()
	relay := w.serveTCP(func(conn net.Conn) {
		onward := must(net.Dial("tcp", upstream))
		go func() { defer onward.Close(); _, _ = io.Copy(onward, conn) }()
		_, _ = io.Copy(conn, onward)
	})
	discard := func(c *SessionConfig) { c.Record = func(Event, bool) error { return nil } }
	for _, version := range []string{"HTTP1", "HTTP2"} {
		for _, route := range [][2]string{{"direct", upstream}, {"relay", relay}, {"inspected"}, {"passthrough"}} {
			b.Run(version+"/"+route[0], func(b *testing.B) {
				box := w.open(rules(allowAPI), discard)
				client := box.client(version == "HTTP2")
				transport := client.Transport.(*http.Transport)
				if route[0] != "inspected" {
					transport.TLSClientConfig.RootCAs = publicCA.roots
					box.Apply(rules("rules: [{name: raw, effect: allow, host: api.test, protocol: tls}]"))
				}
				if route[1] != "" {
					transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", route[1]) }
				}
				buffer := make([]byte, 256<<10)
				b.SetBytes(int64(size))
				for b.Loop() {
					response, err := client.Get("https://api.test/")
					if err != nil || must(io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, buffer)) != int64(size) {
						b.Fatal("the reply is not whole", err)
					}
					response.Body.Close()
				}
			})
		}
	}
}

func BenchmarkWarmGet(b *testing.B) { compare(b, 100) }
func BenchmarkBulk(b *testing.B)    { compare(b, 64<<20) }

func BenchmarkIdleSession(b *testing.B) {
	w, r := newWorld(b), rules(allowAPI)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for b.Loop() {
		w.open(r, func(c *SessionConfig) { c.TCP.(*link).destinations = nil })
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.HeapAlloc+after.StackInuse-before.HeapAlloc-before.StackInuse)/float64(b.N), "B/session")
}
