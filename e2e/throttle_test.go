package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// knock makes a request on a new connection, as the client of a proxy on loopback. headers are names and values.
func (d *deployment) knock(t *testing.T, address, route string, headers ...string) answer {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(t.Context(), method, d.URL+path, nil))(t)
	request.Header.Set("X-Forwarded-For", address)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, must(io.ReadAll(response.Body))(t)}
}

func TestFloodsMeetTheServersOwnLimits(t *testing.T) {
	const perMinute, atOnce, anonymous, waiting = 300, 6, 20, 40
	d := ownDeployment(t, "limits: {requests_per_minute: 300, requests_at_once: 6, anonymous_per_minute: 20, waiting_connections: 40, proxies: [127.0.0.1/32]}", "")

	t.Run("with no credential", func(t *testing.T) {
		const flooder, bystander, wrong = "192.0.2.1", "192.0.2.2", "Bearer bhk_wrong"
		for range anonymous {
			require.Equal(t, http.StatusUnauthorized, d.knock(t, flooder, "GET /v1/me", "Authorization", wrong).status)
		}
		refused := d.knock(t, flooder, "GET /v1/me", "Authorization", wrong)
		require.Equal(t, sdk.CodeRateLimited, refused.problem(t).Code)
		require.Contains(t, refused.problem(t).Detail, "limits.anonymous_per_minute")
		require.NotEmpty(t, refused.header.Get("Retry-After"))
		for route, headers := range map[string][]string{
			"GET /v1/sessions":                 nil,
			"POST " + sdk.MCPPath:              {"Authorization", wrong},
			"POST " + wire.JoinPath:            nil,
			"GET " + e2b.Prefix + "/sandboxes": {"X-API-Key", "bhk_wrong"},
			"GET /console/dev":                 nil,
			"GET /auth/login":                  nil,
			"GET /auth/callback/platform/dev":  nil,
			"POST /auth/device/code":           nil,
			"GET /link":                        {"Host", "unknown.localhost"},
			"GET /port":                        {"Host", "80-" + strings.Repeat("a", 24) + ".localhost"},
		} {
			assert.Equal(t, http.StatusTooManyRequests, d.knock(t, flooder, route, headers...).status, route)
			assert.NotEqual(t, http.StatusTooManyRequests, d.knock(t, bystander, route, headers...).status, route)
		}
		require.Contains(t, string(d.knock(t, flooder, "POST /auth/device/token").body), "slow_down")
		require.Equal(t, http.StatusTooManyRequests, d.knock(t, bystander+", "+flooder, "GET /v1/me").status, "a client named its own address")

		require.Equal(t, http.StatusNoContent, d.knock(t, flooder, "GET /readyz").status)
		require.Equal(t, http.StatusOK, d.knock(t, flooder, "GET /v1/kills", "Authorization", "Bearer "+d.AdminToken).status)
		require.Equal(t, http.StatusNotFound, d.knock(t, flooder, "GET /v1/sessions/none", "Authorization", "Bearer "+d.APIKey).status)
	})

	t.Run("of one credential", func(t *testing.T) {
		c := newCompany(t, d.Dev, sdk.Quota{})
		b := newBoxOn(t, c.backend, sdk.SessionRequest{})
		var err error
		for i := 0; i <= perMinute && err == nil; i++ {
			_, err = c.backend.GetSession(t.Context(), b.ID)
		}
		refusal := requireProblem(t, err, sdk.CodeRateLimited)
		require.Contains(t, refusal.Detail, "limits.requests_per_minute")
		require.Positive(t, refusal.RetryAfterSeconds)
		must(c.owner.GetSession(t.Context(), b.ID))(t)
		for range perMinute + 1 {
			err = c.backend.DeleteSession(t.Context(), "none")
		}
		requireProblem(t, err, sdk.CodeRateLimited)
		must(c.backend.KillSession(t.Context(), b.ID, sdk.KillOrder{Reason: "a flood"}))(t)
	})

	t.Run("through a link", func(t *testing.T) {
		c := staff(t, d.Dev)
		c.policy("p", development("ports: [{port: 8000, public: true}]"))
		b := newBoxOn(t, c.backend, sdk.SessionRequest{Policy: "p"})
		host := must(url.Parse(must(c.backend.CreateLink(t.Context(), b.ID, sdk.LinkRequest{Port: 8000, Public: true}))(t).URL))(t).Host
		var status int
		for i := 0; i <= perMinute && status != http.StatusTooManyRequests; i++ {
			status = d.knock(t, "192.0.2.4", "GET /", "Host", host).status
		}
		require.Equal(t, http.StatusTooManyRequests, status)
		b.current()
	})

	t.Run("of requests that stay", func(t *testing.T) {
		c := newCompany(t, d.Dev, sdk.Quota{})
		b := newBoxOn(t, c.backend, sdk.SessionRequest{})
		sleeper := b.start("sleep 600")
		staying, leave := context.WithCancel(t.Context())
		defer leave()
		for _, key := range []*sdk.Client{c.as(b.Token), c.backend} {
			must(c.owner.GetSession(t.Context(), b.ID))(t)
			for range atOnce / 2 {
				eventually(t, "there is room", func() bool { return failure(key.Attach(staying, b.ID, sleeper.ID, 0)) == nil })
			}
			requireProblem(t, failure(key.GetSession(t.Context(), b.ID)), sdk.CodeRateLimited)
		}
		require.Contains(t, requireProblem(t, failure(c.owner.GetSession(t.Context(), b.ID)), sdk.CodeRateLimited).Detail, "limits.requests_at_once")
		must(d.Client.GetMe(t.Context()))(t)
		must(sdk.Collect(c.owner.ListKills(t.Context(), sdk.KillFilter{})))(t)
		leave()
		eventually(t, "there is room again", func() bool { return failure(c.owner.GetSession(t.Context(), b.ID)) == nil })
	})

	t.Run("of connections", func(t *testing.T) {
		c := newCompany(t, d.Dev, sdk.Quota{})
		b := newBoxOn(t, c.backend, sdk.SessionRequest{})
		working := b.stream(sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "until [ -e done ]; do sleep 0.05; done; echo whole"}})
		var flood []net.Conn
		for range 3 * waiting {
			conn := must(net.Dial("tcp", strings.TrimPrefix(d.URL, "http://")))(t)
			defer conn.Close()
			_, _ = io.WriteString(conn, "GET /v1/me HTTP/1.1\r\n")
			flood = append(flood, conn)
		}
		require.Equal(t, http.StatusOK, d.knock(t, "192.0.2.3", "GET /v1/kills", "Authorization", "Bearer "+c.ownerToken).status)
		for i, conn := range flood[:2*waiting] {
			require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Second)))
			require.NotErrorIs(t, failure(io.ReadAll(conn)), os.ErrDeadlineExceeded, "connection %d is still open", i)
		}
		require.Equal(t, http.StatusOK, d.knock(t, "192.0.2.3", "PUT /v1/sessions/"+b.ID+"/files?path=done", "Authorization", "Bearer "+c.APIKey).status)
		require.Equal(t, "whole\n", string(must(nextEvent(working))(t).Data))
	})
}
