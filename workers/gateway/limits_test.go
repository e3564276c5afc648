package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

func TestRequestBudgetIsTheTasks(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	r := rules(allowAPI + "budgets: {requests: 6}")
	r.SpentElsewhere.Requests = 2
	first, second := w.open(r, func(c *SessionConfig) { c.Spent.Requests = 1 }), w.open(r)
	code := func(b *box) string { return b.client(false).get("https://api.test/").code }
	assert.Equal(t, []string{"", ""}, []string{code(first), code(second)})
	assert.EqualValues(t, 2, first.Spent().Requests)
	first.Close()
	r.SpentElsewhere.Requests += 2
	second.Apply(r)
	assert.Equal(t, []string{"", CodeBudgetExhausted}, []string{code(second), code(second)})
	r.SpentElsewhere.Requests = 5
	assert.Empty(t, code(w.open(r, func(c *SessionConfig) { c.TenantID = "other" })))
}

func TestBytesOutAreEnforcedMidStream(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		var got atomic.Int64
		w.serve(func(_ http.ResponseWriter, r *http.Request) { n, _ := io.Copy(io.Discard, r.Body); got.Add(n) }, "api.test:443")
		b := w.open(rules(allowAPI + "budgets: {bytes_out: 50000}"))
		client := b.client(http2)
		assert.Equal(t, CodeBudgetExhausted, client.get("https://api.test/", "X-Data", strings.Repeat("a", 50000)).code)
		assert.Equal(t, CodeBudgetExhausted, client.do("PUT", "https://api.test/", strings.NewReader(strings.Repeat("a", 50000))).code)
		assert.Empty(t, w.seen.all())
		assert.Equal(t, CodeBudgetExhausted, client.do("PUT", "https://api.test/", io.LimitReader(zeros{}, 1<<20)).code)
		assert.Equal(t, CodeBudgetExhausted, b.await(EventCut, 1).Decision.Code)
		assert.LessOrEqual(t, max(got.Load(), b.Spent().BytesOut), int64(50000))
	})
}

func TestConnectionBudget(t *testing.T) {
	w := newWorld(t)
	w.serve(hold, "api.test:443")
	b := w.open(rules(allowAPI + "budgets: {connections: 2}"))
	client := b.client(true)
	client.stream("GET", "https://api.test/old", nil)
	newer := client.stream("GET", "https://api.test/new", nil)
	assert.Equal(t, CodeTooManyConnections, w.open(*b.rules.Load()).client(false).get("https://api.test/").code)
	b.Apply(rules(allowAPI + "budgets: {connections: 1}"))
	expectCut(t, newer)
	assert.Len(t, b.recorded(EventCut), 1)
}

// The clock is a fake one, so the figure is exact.
func TestNarrowerSessionsAddNoBandwidth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, start, done := newTask(), time.Now(), make(chan error)
		for i := range int64(4) {
			s := &Session{account: shared.join(fmt.Sprint(i), Spent{})}
			s.account.limit(policy.Budgets{BytesPerSecond: 1000 - i}, Spent{})
			f, source := s.newFlow(t.Context(), policy.Request{}), io.LimitReader(zeros{}, 5000)
			go func() { done <- pump(io.Discard, []io.Reader{f.inbound(source), f.outbound(source)}[i%2]) }()
		}
		for range 4 {
			require.NoError(t, <-done)
		}
		assert.InDelta(t, 20, time.Since(start).Seconds(), 1)
	})
}

func TestAFloodSpendsOnlyItsOwnSessionAndEndsWithIt(t *testing.T) {
	w := newWorld(t)
	w.serve(hold, "api.test:443")
	w.serve(echo, "other.test:443")
	before := runtime.NumGoroutine()
	flooder, neighbour := w.open(rules(allowAPI)), w.open(rules("rules: [{name: other, effect: allow, host: other.test}]"))
	client := flooder.client(true)
	client.Timeout = 0
	var streams []io.ReadCloser
	for range maxRequests {
		streams = append(streams, client.stream("GET", "https://api.test/", nil))
	}
	_, err := client.Get("https://api.test/") //nolint:bodyclose // there is no reply
	assert.ErrorContains(t, err, "stream error")
	assert.Equal(t, CodeGatewayLimit, flooder.client(false).get("https://api.test/").code)
	var last net.Conn
	for range maxConnections {
		last = flooder.dial("api.test:443")
	}
	_, err = last.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, CodeGatewayLimit, flooder.await(EventConnect, 1).Decision.Code)
	assert.Equal(t, 200, neighbour.client(false).get("https://other.test/").status)

	flooder.Close()
	neighbour.Close()
	assert.Len(t, flooder.recorded(EventResult), maxRequests, "Close waits for the records")
	for _, stream := range streams {
		expectCut(t, stream)
	}
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() <= before+1 }, patience, 10*time.Millisecond)
	assert.Empty(t, w.gateway.tasks)
}

func TestRefusalsAreSlowedDown(t *testing.T) {
	client, start := newWorld(t).open(Rules{}).client(false), time.Now()
	for range refusalBurst + refusalsPerSecond/2 {
		client.get("http://api.test/")
	}
	assert.Greater(t, time.Since(start), 450*time.Millisecond)
}

func TestBodiesWaitForMemory(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:80")
	b := w.open(rules(strings.Replace(allowSmall, "when", "scheme: http, when", 1)))
	var conns []net.Conn
	for i := range bodyMemory/(2*policy.MaxBody) + 1 {
		conn := b.dial("api.test:80")
		must(fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", policy.MaxBody))
		if conns = append(conns, conn); i < bodyMemory/(2*policy.MaxBody) {
			expect(t, conn, "HTTP/1.1 100 Continue")
		}
	}
	waiting := conns[len(conns)-1]
	require.NoError(t, waiting.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := waiting.Read(make([]byte, 1))
	require.ErrorContains(t, err, "timeout")
	require.NoError(t, errors.Join(conns[0].Close(), waiting.SetReadDeadline(time.Now().Add(patience))))
	expect(t, waiting, "HTTP/1.1 100 Continue")
}

func TestIntermediateIsSharedByATenantAndRenewed(t *testing.T) {
	w := newWorld(t)
	var calls atomic.Int64
	open := func(tenantID string) *box {
		return w.open(Rules{}, func(c *SessionConfig) {
			c.TenantID, c.Authority = tenantID, func(context.Context) ([]byte, []byte, error) {
				if calls.Add(1) == 3 {
					panic("a fault in the first renewal")
				}
				return authority.NewIntermediate(tenantCA.cert, tenantCA.key, time.Hour)
			}
		})
	}
	leaf := func(b *box) any { return must(b.leaf(t.Context(), "api.test")) }
	first := open("a")
	old := leaf(first)
	first.Close()
	second := open("a")
	assert.Same(t, old, leaf(second))
	assert.NotSame(t, old, leaf(open("b")))
	aging := second.certificates.current.Load()
	assert.WithinDuration(t, time.Now().Add(30*time.Minute), time.Unix(0, aging.renewAt.Load()), time.Minute)
	assert.Eventually(t, func() bool { aging.renewAt.Store(0); return leaf(second) != old }, patience, time.Millisecond)
	assert.EqualValues(t, 4, calls.Load())
}

func TestEveryRefusalOfAFloodIsCounted(t *testing.T) {
	b := newWorld(t).open(rules(allowAPI))
	const refusals = 5000
	for range refusals {
		b.overflow(policy.Request{Channel: policy.ChannelTCP, Host: "api.test", Port: 443}, "connections")
	}
	b.Close()
	var counted int64
	events := b.recorded(EventConnect)
	for _, event := range events {
		counted += 1 + event.Unrecorded
	}
	assert.Less(t, len(events), refusals)
	assert.EqualValues(t, refusals, counted)
}
