package gateway

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const bearer = "Bearer bh_token"

func withSecrets() Rules {
	r := rules(`rules: [{name: all, effect: allow, host: "*.test", schemes: [http, https]}]`)
	r.Secrets = []Secret{
		{Name: "token", Placeholder: "bh_token", Hosts: []string{"api.test"}},
		{Name: "key", Placeholder: "bh_key", Hosts: []string{"*.keyed.test"}, Header: "x-pass", AllowOtherCredentials: true},
	}
	r.Decoys = []Decoy{{Name: "bait", Value: "AKIA/BAIT"}}
	return r
}

func basicOf(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestPlaceholderIsFilledInOnlyInItsSlot(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(echo, "api.test:443", "other.test:443", "a.keyed.test:443")
		w.serve(echo, "api.test:80")
		b := w.open(withSecrets())
		client := b.client(http2)
		for _, c := range []struct {
			method, url, code string
			headers           []string
		}{
			{"GET", "https://other.test/", CodeMisplacedSecret, []string{"Authorization", bearer}},
			{"GET", "https://other.test/", CodeMisplacedSecret, []string{"Authorization", basicOf("x:bh_token")}},
			{"GET", "http://api.test/", CodeMisplacedSecret, []string{"Authorization", bearer}},
			{"TRACE", "https://api.test/", CodeMisplacedSecret, []string{"Authorization", bearer}},
			{"GET", "https://api.test/", CodeMisplacedSecret, []string{"X-Echo", "bh_token"}},
			{"GET", "https://api.test/?t=%zz%62h_token", CodeMisplacedSecret, nil},
			{"GET", "https://api.test/", CodeMisplacedSecret, []string{"Authorization", "Bearer theirs, bh_token"}},
			{"GET", "https://api.test/", CodeMisplacedSecret, []string{"Authorization", "Bearer theirs", "Authorization", bearer}},
			{"GET", "https://api.test/", CodeOtherCredentials, []string{"Authorization", "Bearer theirs"}},
			{"GET", "https://api.test/", CodeOtherCredentials, []string{"Authorization", bearer, "X_Api_Key", "theirs"}},
			{"GET", "https://api.test/", CodeOtherCredentials, []string{"Cookie", "session=theirs"}},
			{"GET", "https://api.test/?access_token=1", CodeOtherCredentials, nil},
		} {
			assert.Equal(t, c.code, client.do(c.method, c.url, nil, c.headers...).code, c)
		}
		require.Empty(t, w.seen.all())

		body := gzipped("bh_token")
		for sent, want := range map[string]string{
			bearer: "Bearer real-token-value", "token bh_token": "token real-token-value",
			basicOf("git:bh_token"): basicOf("git:real-token-value"), basicOf("bh_token:"): basicOf("real-token-value:"),
		} {
			assert.Equal(t, body, client.do("POST", "https://api.test/", strings.NewReader(body), "Authorization", sent, "Content-Encoding", "gzip").body)
			assert.Equal(t, want, w.seen.all()[len(w.seen.all())-1].Header.Get("Authorization"))
			assert.Equal(t, "token", b.last(EventRequest).Secret)
		}
		assert.Equal(t, 200, client.get("https://a.keyed.test/", "X-Pass", "bh_key", "Cookie", "theirs").status)
		assert.Equal(t, "real-key-value", w.seen.all()[4].Header.Get("X-Pass"))
		assert.NotRegexp(t, "real-|theirs|Basic", string(must(json.Marshal(b.events.all()))))
	})
}

func TestRotationAndRevocationOnOneConnection(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	var value atomic.Value
	b := w.open(withSecrets(), func(c *SessionConfig) {
		c.Credential = func(context.Context, string) (wire.Credential, error) {
			if value.Load() == "down" {
				return wire.Credential{}, errors.New("the store is down")
			}
			return wire.Credential{Value: value.Load().(string)}, nil
		}
	})
	conn := b.dialTLS("api.test:443", "api.test")
	const request = "GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: " + bearer + "\r\n\r\n"
	for _, step := range [][2]string{{"old", ""}, {"down", CodeSecretUnavailable}, {"a\r\nb", CodeSecretUnavailable}, {"new", ""}} {
		value.Store(step[0])
		assert.Equal(t, step[1], send(t, conn, request).code)
	}
	revoked := withSecrets()
	revoked.Secrets[0].Revoked = true
	b.Apply(revoked)
	assert.Equal(t, CodeSecretRevoked, send(t, conn, request).code)
	seen := w.seen.all()
	require.Len(t, seen, 2)
	assert.Equal(t, []string{"Bearer old", "Bearer new"}, []string{seen[0].Header.Get("Authorization"), seen[1].Header.Get("Authorization")})
}

func TestRedirectIsTheClientsToFollow(t *testing.T) {
	w := newWorld(t)
	w.serve(http.RedirectHandler("https://other.test/", http.StatusFound).ServeHTTP, "api.test:443")
	w.serve(echo, "other.test:443")
	narrow := withSecrets()
	narrow.Stack = rules(allowAPI).Stack
	b := w.open(narrow)
	assert.Contains(t, b.client(false).get("https://api.test/", "Authorization", bearer).body, `"host":"other.test"`)
	b.Apply(withSecrets())
	assert.Equal(t, 200, b.client(false).get("https://api.test/", "Authorization", bearer).status)
	require.Len(t, w.seen.all(), 3)
	assert.Empty(t, w.seen.all()[2].Header.Get("Authorization"))
}

func TestRepliesAreMasked(t *testing.T) {
	bothVersions(t, func(t *testing.T, http2 bool) {
		w := newWorld(t)
		w.serve(func(w http.ResponseWriter, r *http.Request) {
			text := r.Header.Get("Authorization")
			w.Header().Set("X-Echo", text)
			if r.URL.Path == "/gzip" {
				w.Header().Set("Content-Encoding", "gzip")
				text = gzipped(text)
			}
			if _, _ = io.WriteString(w, text); r.URL.Path == "/events" {
				hold(w, r)
			}
		}, "api.test:443")
		client := w.open(withSecrets()).client(http2)
		const masked = "Bearer ****************"
		got := client.get("https://api.test/", "Authorization", bearer)
		assert.Equal(t, []string{masked, masked}, []string{got.body, got.header.Get("X-Echo")})
		assert.Regexp(t, `^Basic \*+=*$`, client.get("https://api.test/", "Authorization", basicOf("x:bh_token")).body)
		packed := client.get("https://api.test/gzip", "Authorization", bearer).body
		assert.Equal(t, masked, string(must(io.ReadAll(must(gzip.NewReader(strings.NewReader(packed)))))))
		expect(t, client.stream("GET", "https://api.test/events", nil, "Authorization", bearer), masked+"data: 1\n\n")
	})
}

func TestDecoyIsFoundWhateverThePolicySays(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443")
	r := withSecrets()
	r.Stack = rules(allowSmall).Stack
	b := w.open(r)
	client := b.client(false)
	for i, try := range []func() answer{
		func() answer { return client.get("https://denied.example/", "Authorization", basicOf("AKIA/BAIT:x")) },
		func() answer { return client.get("http://192.0.2.1/?k=AKIA%2fBAIT") },
		func() answer { return client.get("https://api.test/AKIA/BAIT") },
		func() answer { return client.get("https://api.test/", "X-A", "AKIA/BAIT", "Connection", "X-A") },
		func() answer {
			return client.do("POST", "https://api.test/", strings.NewReader(gzipped(`{"amount": 1, "k": "AKIA/BAIT"}`)),
				"Content-Type", "application/json", "Content-Encoding", "gzip")
		},
	} {
		assert.Equal(t, CodeDecoyUsed, try().code, i)
		assert.Equal(t, []any{"bait", true}, []any{b.last(EventRequest).Decoy, b.last(EventRequest).durable})
	}
	assert.Empty(t, w.seen.all())
}

func TestInjectedHeadersDoNotGetRoundRules(t *testing.T) {
	w := newWorld(t)
	w.serve(echo, "api.test:443", "read.test:443", "plain.test:443")
	r := rules(`rules: [{effect: allow, host: "*.test"}, {effect: deny, host: read.test, when: "'x-force' in request.headers && request.headers['x-force'] == 'yes'"}]`)
	inject := func(host, name string) Secret {
		return Secret{Name: name, Hosts: []string{host}, Header: name, Injected: true, Plain: true}
	}
	r.Secrets = []Secret{inject("api.test", "X-HTTP-Method-Override"), inject("read.test", "X-Force"), inject("plain.test", "X-Force")}
	client := w.open(r).client(false)
	assert.Equal(t, "method_override", client.get("https://api.test/").code)
	assert.Equal(t, "method_override", client.get("https://plain.test/", "X-HTTP-Method-Override", "DELETE").code, "a slot on another host hides nothing")
	assert.Equal(t, "condition_error", client.get("https://read.test/").code)
	require.Empty(t, w.seen.all())
	assert.Equal(t, 200, client.get("https://plain.test/", "X-Force", "own").status)
	assert.Equal(t, []string{"real-X-Force-value"}, w.seen.all()[0].Header["X-Force"])
}
