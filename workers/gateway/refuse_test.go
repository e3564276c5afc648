package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

func TestDenialsAreReadableAndRecorded(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(echo, "api.test:443", "other.test:443", "xn--bcher-kva.test:443")
		b := w.open(Rules{}, func(c *SessionConfig) {
			c.Hold = func(context.Context, judged.Held, time.Duration) (wire.Ruling, error) {
				return wire.Ruling{ApprovalID: "apr_1", State: "pending"}, nil
			}
		})
		client := b.client(http2)
		assert.Equal(t, "no_rule", client.get("https://api.test/").code, "before the first Apply")
		b.Apply(rules(`
rules: [{name: api, effect: allow, hosts: [api.test, "Bücher.test."]}, {name: no-admin, effect: deny, host: api.test, paths: [/admin]}]
gates: [{name: review, host: api.test, methods: [POST]}]`))
		assert.Equal(t, 200, client.get("https://api.test/").status)
		assert.Equal(t, 200, client.get("https://xn--bcher-kva.test/").status)

		got := client.get("https://api.test/admin")
		var document problem
		require.NoError(t, json.Unmarshal([]byte(got.body), &document))
		assert.Equal(t, []any{403, "application/problem+json", "urn:bulkhead:problem:egress_denied", "denied_by_rule", "no-admin"},
			[]any{got.status, got.header.Get("Content-Type"), document.Type, document.Code, document.Rule})
		var observed policy.Observed
		require.NoError(t, json.Unmarshal(must(json.Marshal(b.last(EventRequest).Event)), &observed))
		assert.Equal(t, []string{"/admin", "no-admin"}, []string{observed.Request.Path, observed.Decision.Rule})

		assert.Contains(t, client.get("https://other.test/").body, `"hint":{`)
		assert.Contains(t, client.do("POST", "https://api.test/", io.LimitReader(zeros{}, 8<<20)).body, `"approval_id":"apr_1"`)
		assert.Contains(t, client.get("https://other.test/", "User-Agent", "git/2.47").header.Get("Content-Type"), "text/plain")
		assert.Equal(t, CodeBareAddress, client.get("https://192.0.2.1/").code)
		assert.Equal(t, CodeBareAddress, client.get("http://192.0.2.1/").code)
		assert.Len(t, w.seen.all(), 2)
	})
}

func TestAmbiguousRequestsAreRefusedEvenInAuditMode(t *testing.T) {
	w := newWorld(t)
	w.serve(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }, "api.test:443", "other.test:443")
	b := w.open(rules("mode: audit\n" + allowAPI))
	const post = "POST / HTTP/1.1\r\nHost: api.test\r\n"
	for request, want := range map[string]string{
		post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n":          "both Content-Length and",
		post + "Content-Length: 5\r\nContent-Length: 6\r\n":                   "differ",
		post + "Content-Length: +5\r\n":                                       "plain number",
		post + "Transfer-Encoding: gzip, chunked\r\n":                         "only Transfer-Encoding",
		post + "Transfer-Encoding : chunked\r\n":                              "not allowed",
		post + "Transfer-Encoding: chunked\r\nTrailer: Authorization\r\n":     "trailers",
		post + "X-A: 1\r\n 2\r\n":                                             "folded",
		post + "X-A: 1\nX-B: 2\r\n":                                           "bare LF",
		post + "X-A: 1\rX-B: 2\r\n":                                           "bare LF or CR",
		post + "Host: other.test\r\n":                                         "two Host",
		post + "X-A: " + strings.Repeat("a", 70<<10) + "\r\n":                 "larger than",
		post + strings.Repeat("A: 1\r\n", 300):                                "more than 256",
		"POST / HTTP/1.0\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n": "only Transfer-Encoding",
		"GET / HTTP/1.1\r\n":                                                  "not a host name",
		"GET / HTTP/1.1\r\nHost: other.test\r\n":                              "the TLS name is api.test",
		"GET / HTTP/1.1\r\nHost: api.test:8443\r\n":                           "port 8443",
		"GET / HTTP/1.1\r\nHost: 192.0.2.1\r\n":                               "bare address",
		"GET https://other.test/ HTTP/1.1\r\nHost: api.test\r\n":              "target names",
		"GET /a#b HTTP/1.1\r\nHost: api.test\r\n":                             "not a path",
		"GET /a/../b HTTP/1.1\r\nHost: api.test\r\n":                          "ambiguous_path",
		"CONNECT other.test:443 HTTP/1.1\r\nHost: api.test\r\n":               "CONNECT is refused",
		"PRI * HTTP/2.0\r\n":                                                  "only over TLS",
	} {
		got := send(t, b.dialTLS("api.test:443", "api.test"), request+"\r\n")
		assert.Equal(t, 403, got.status, want)
		assert.Contains(t, got.body, want)
		assert.Equal(t, got.code, b.last(EventRequest).Decision.Code)
	}
	const get = "GET https://api.test?a HTTP/1.1\r\nHost: api.test\r\n\r\n"
	assert.Equal(t, CodeNameMismatch, send(t, b.dialTLS("other.test:443", "api.test"), get).code, "another name's address")
	assert.Empty(t, w.seen.all())
	assert.Equal(t, 200, send(t, b.dialTLS("api.test:443", "api.test"), get).status)
	for _, body := range []string{"1\na\r\n0\r\n\r\n", "1\r\na\r\n0\r\nAuthorization: x\r\n\r\n"} {
		assert.Equal(t, CodeMalformedRequest, send(t, b.dialTLS("api.test:443", "api.test"), post+"Transfer-Encoding: chunked\r\n\r\n"+body).code)
	}

	request := must(http.NewRequest("GET", "https://api.test/", nil))
	request.Host = "other.test"
	response, err := b.client(true).Do(request)
	assert.Equal(t, CodeNameMismatch, read(t, response, err).code)
	request.Host, request.URL.Opaque = "", "/a HTTP/1.1"
	response, err = b.client(true).Do(request)
	assert.Equal(t, CodeMalformedRequest, read(t, response, err).code)
}

func TestConnectionHeaderActsBeforeTheDecision(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:80")
	b := w.open(rules(`rules: [{name: dry, effect: allow, host: api.test, scheme: http, when: "'x-dry-run' in request.headers"}]`))
	conn := b.dial("api.test:80")
	const head = "DELETE / HTTP/1.1\r\nHost: api.test\r\nX-Dry-Run: 1\r\n"
	assert.Equal(t, 200, send(t, conn, head+"\r\n").status)
	assert.Equal(t, 403, send(t, conn, head+"Connection: x-dry-run\r\n\r\n").status)
}

func TestNothingLeavesWithoutARecord(t *testing.T) {
	for _, record := range []func(Event, bool) error{
		func(Event, bool) error { return errors.New("the spool is full") }, func(Event, bool) error { panic("a fault") },
	} {
		w := newWorld(t)
		w.serve(echo, "api.test:443")
		w.serveTCP(greet, "db.test:5432")
		b := w.open(rules("rules: [{name: api, effect: allow, host: api.test}, {name: db, effect: allow, host: db.test, port: 5432, protocol: tcp}]"),
			func(c *SessionConfig) { c.Record = record })
		assert.Equal(t, CodeRecordFailed, b.client(true).get("https://api.test/").code)
		b.expectRefused("db.test:5432")
		assert.Empty(t, w.seen.all())
		assert.Zero(t, b.Spent())
	}
}

func TestUpstreamCertificateIsVerified(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	w.guard.Roots = x509.NewCertPool()
	got := w.open(rules(allowAPI)).client(false).get("https://api.test/")
	assert.Equal(t, 502, got.status)
	assert.Contains(t, got.body, "unknown authority")
	assert.Empty(t, w.seen.all())
}

func TestGuardHoldsInAuditModeUnlessTheTenantHasAGrant(t *testing.T) {
	w := newWorld(t)
	w.routes.Store("10.1.2.3:443", w.serve(echo, "unused.test:443").Listener.Addr().String())
	w.guard.Granted = map[string][]netip.Prefix{"granted": {netip.MustParsePrefix("10.1.2.0/24")}}
	b := w.open(rules("mode: audit"))
	got := b.client(false).get("https://inner.test/")
	assert.Equal(t, CodeGuardedAddress, got.code)
	assert.NotContains(t, got.body, "10.1.2.3")
	assert.Equal(t, CodeGuardedAddress, b.last(EventRequest).Decision.Code)
	assert.Empty(t, w.seen.all())
	assert.Equal(t, 200, w.open(rules("mode: audit"), func(c *SessionConfig) { c.TenantID = "granted" }).client(false).get("https://inner.test/").status)
}

func gzipped(text string) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	must(io.WriteString(packer, text))
	return must(&packed, packer.Close()).String()
}

const allowSmall = `rules: [{name: small, effect: allow, host: api.test, when: "request.json.amount < 100"}]`

func TestRulesReadBodiesAndTheOriginalIsSent(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(echo, "api.test:443")
		b := w.open(rules(allowSmall))
		client := b.client(http2)
		const small = `{"amount": 5}`
		padded := func(size int) string { return small + strings.Repeat(" ", size-len(small)) }
		var deflated bytes.Buffer
		packer := zlib.NewWriter(&deflated)
		must(io.WriteString(packer, small))
		require.NoError(t, packer.Close())
		for i, c := range []struct{ encoding, body, code string }{
			{"", small, ""}, {"gzip", gzipped(small), ""}, {"deflate", deflated.String(), ""}, {"", padded(policy.MaxBody), ""},
			{"gzip", gzipped(`{"amount": 500}`), "no_rule"},
			{"", padded(policy.MaxBody + 1), "unreadable_body"},
			{"gzip", gzipped(padded(8 << 20)), "unreadable_body"},
			{"gzip", gzipped(small) + gzipped(" "), "unreadable_body"},
			{"br", small, "unreadable_body"},
			{"", `{"amount": 5, "amount": 500}`, "unreadable_body"},
		} {
			for _, body := range []io.Reader{strings.NewReader(c.body), io.MultiReader(strings.NewReader(c.body))} {
				got := client.do("POST", "https://api.test/", body, "Content-Type", "application/json", "Content-Encoding", c.encoding)
				assert.Equal(t, c.code, got.code, i)
				assert.Equal(t, c.code == "", got.body == c.body, i)
			}
		}
		assert.JSONEq(t, small, string(b.await(EventRequest, 3).Request.Body.JSON))
		assert.Equal(t, &policy.Body{Omitted: true}, b.await(EventRequest, 7).Request.Body)
		b.Close()
		assert.True(t, b.bodies.TryAcquire(bodyMemory), "all memory is given back")
	})
}

func TestRecordsAreBounded(t *testing.T) {
	b := newWorld(t).open(rules(allowAPI))
	long := strings.Repeat("a", 10<<10)
	b.client(false).get("https://other.test/"+long+"?"+long, "X-Long", long, "X-"+long, "1")
	event := b.last(EventRequest).Event
	assert.True(t, event.Truncated)
	assert.Less(t, len(must(json.Marshal(event))), 9<<10)
}
