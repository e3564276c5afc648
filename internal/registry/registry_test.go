package registry

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

type answering func(*http.Request) *http.Response

func (a answering) RoundTrip(r *http.Request) (*http.Response, error) { return a(r), nil }

func TestNamesAreWrittenInFull(t *testing.T) {
	for text, want := range map[string]Reference{"Registry.Test:5000/a/b:1": {"registry.test:5000/a/b", "1"}, "registry.test/app": {"registry.test/app", "latest"}} {
		got, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "https://registry.test/app", "registry.test/team/../other", "registry.test/app@sha256:short"} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, "not an image's name", text)
	}
}

func TestALoginGoesOnlyToItsHostsOverHTTPS(t *testing.T) {
	transport := confined{answering(func(*http.Request) *http.Response { return &http.Response{Body: http.NoBody} }), wire.Login{Hosts: []string{"registry.test"}}}
	for target, sent := range map[string]bool{"https://registry.test/v2/": true, "http://registry.test/v2/": false, "https://tokens.test/": false} {
		request := httptest.NewRequest(http.MethodGet, target, nil)
		request.SetBasicAuth("robot", "hush")
		_, err := transport.RoundTrip(request) //nolint:bodyclose // it has none
		assert.Equal(t, sent, err == nil, target)
	}
}

func TestATenantBacksOffAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all pauses
		start := time.Now()
		limited := answering(func(*http.Request) *http.Response {
			if time.Since(start) > 0 {
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
			}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"30"}}, Body: http.NoBody}
		})
		answered := func(tenantID string) time.Duration {
			request, _ := http.NewRequest(http.MethodGet, "https://registry.test/v2/", nil)
			reply, err := all.over(tenantID, limited).RoundTrip(request) //nolint:bodyclose // it has none
			assert.True(t, err == nil && reply.StatusCode == http.StatusOK)
			return time.Since(start)
		}
		first := make(chan time.Duration)
		go func() { first <- answered("a") }()
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, answered("b"))
		assert.GreaterOrEqual(t, answered("a"), 30*time.Second)
		assert.GreaterOrEqual(t, <-first, 30*time.Second)
	})
}
