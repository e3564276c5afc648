package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestApplyCutsOnlyWhatIsNoLongerAllowed(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w, more := newWorld(t), make(chan struct{})
		w.serve(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/":
				eagerSwitch(w, r)
			case "/kept":
				w.(http.Flusher).Flush()
				<-more
				_, _ = io.WriteString(w, "still here")
			default:
				hold(w, r)
			}
		}, "api.test:443")
		w.serveTCP(greet, "db.test:5432")
		wide := rules(`rules: [{name: api, effect: allow, host: api.test}, {name: ws, effect: allow, host: api.test, protocol: websocket},
  {name: db, effect: allow, host: db.test, port: 5432, protocol: tcp}]`)
		wide.Secrets = withSecrets().Secrets
		b := w.open(wide)
		client := b.client(http2)
		upload, uploader := io.Pipe()
		defer uploader.Close()
		kept, raw := client.stream("GET", "https://api.test/kept", nil), b.dial("db.test:5432")
		expect(t, raw, "hello")
		doomed := []io.Reader{
			raw, b.openWebSocket(), client.stream("GET", "https://api.test/events", nil), client.stream("POST", "https://api.test/upload", upload),
			client.stream("GET", "https://api.test/secret", nil, "Authorization", bearer),
		}
		b.Apply(wide)
		require.Empty(t, b.recorded(EventCut))

		b.Apply(rules("rules: [{name: api, effect: allow, host: api.test, paths: [/kept, /secret]}]"))
		assert.Len(t, b.recorded(EventCut), len(doomed))
		close(more)
		for _, stream := range doomed {
			expectCut(t, stream)
		}
		expect(t, kept, "still here")
		assert.Equal(t, "no_rule", client.get("https://api.test/events").code)
	})
}

func TestARequestDecidedUnderOldRulesDoesNotLeave(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(echo, "api.test:443")
		var session atomic.Pointer[box]
		b := w.open(rules(allowAPI), func(c *SessionConfig) {
			// The narrowing lands while the decision is being written.
			c.Record = func(event Event, _ bool) error {
				if event.Type == EventRequest && event.Request.Path == "/late" {
					session.Load().Apply(Rules{})
				}
				return nil
			}
		})
		session.Store(b)
		client := b.client(http2)
		require.Equal(t, 200, client.get("https://api.test/warm").status)
		assert.Equal(t, "no_rule", client.get("https://api.test/late").code)
		assert.Len(t, w.seen.all(), 1)
	})
}

func TestABodyThatArrivesAfterANarrowingMeetsTheNewRules(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	b := w.open(rules(allowSmall))
	conn := b.dialTLS("api.test:443", "api.test")
	must(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: api.test\r\nContent-Type: application/json\r\nExpect: 100-continue\r\nContent-Length: 12\r\n\r\n"))
	expect(t, conn, "HTTP/1.1 100 Continue\r\n\r\n")
	b.Apply(Rules{})
	assert.Equal(t, "no_rule", send(t, conn, `{"amount":1}`).code)
}

func TestMarksLandFirstAndSpareTheStreamThatEarnsThem(t *testing.T) {
	w := newWorld(t)
	w.serve(hold, "api.test:443")
	r := rules(`rules:
  - {name: private, effect: allow, host: api.test, paths: [/private], marks: [private]}
  - {name: out, effect: allow, host: api.test, paths: [/out]}
  - {name: after, effect: deny, host: api.test, when: "'private' in task.marks"}`)
	var session atomic.Pointer[box]
	var calls atomic.Int64
	b := w.open(r, func(c *SessionConfig) {
		c.Mark = func(_ context.Context, marks []string) error {
			assert.Len(t, w.seen.all(), 1, "the request has not left")
			if calls.Add(1) == 1 {
				return errors.New("the server is down")
			}
			marked := r
			marked.Task.Marks = marks
			session.Load().Apply(marked)
			return nil
		}
	})
	session.Store(b)
	client := b.client(true)
	out := client.stream("GET", "https://api.test/out", nil)
	assert.Equal(t, CodeMarkFailed, client.get("https://api.test/private").code)
	expect(t, client.stream("GET", "https://api.test/private", nil), "data: 1\n\n")
	expectCut(t, out)
	require.Len(t, b.recorded(EventCut), 1)
	assert.Equal(t, "/out", b.last(EventCut).Request.Path)
}

func TestAStreamCannotSkipWhatNewRulesAsk(t *testing.T) {
	for _, next := range []string{allowSmall, "rules: [{name: api, effect: allow, host: api.test, marks: [private]}]"} {
		w := newWorld(t)
		w.serve(hold, "api.test:443")
		b := w.open(rules(allowAPI))
		stream := b.client(false).stream("POST", "https://api.test/", strings.NewReader(`{"amount": 500}`))
		b.Apply(rules(next))
		expectCut(t, stream)
	}
}
