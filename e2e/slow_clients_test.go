package e2e

import (
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestSlowClientsAreHungUpOn(t *testing.T) {
	const body = " HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000\r\n"
	var clients sync.WaitGroup
	for start, answer := range map[string]string{
		"GET /healthz HTTP/1.1\r\nX: ":          "",
		"GET /openapi.json" + body + "\r\n":     "200 OK",
		"POST /v1/sessions" + body + "\r\n":     "401 Unauthorized",
		"POST " + wire.JoinPath + body + "\r\n": "HTTP/1.1 4",
		"POST " + e2b.Prefix + "/sandboxes" + body + "X-API-Key: " + shared.E2BKey + "\r\n\r\n": "too slowly",
		"POST /v1/sessions" + body + "Authorization: Bearer " + shared.APIKey + "\r\n\r\n":      "too slowly",
	} {
		conn := must(net.Dial("tcp", strings.TrimPrefix(shared.URL, "http://")))(t)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		clients.Go(func() {
			for _, err := io.WriteString(conn, start); err == nil; _, err = io.WriteString(conn, " ") {
				time.Sleep(700 * time.Millisecond)
			}
		})
		clients.Go(func() {
			defer conn.Close()
			reply, err := io.ReadAll(conn)
			line, _, _ := strings.Cut(start, "\r")
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, line)
			assert.Contains(t, string(reply[:min(len(reply), 1000)]), answer, line)
		})
	}
	clients.Wait()
}
