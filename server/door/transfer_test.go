package door

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func TestATenantsSlowBodiesHoldUpOnlyItsOwnLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := func(tenant string, body io.Reader) error {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), callerKey{}, &tenants.Caller{Me: sdk.Me{TenantID: tenant}}), time.Minute)
			defer cancel()
			return BufferJSON(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/", body))
		}
		slow, feed := io.Pipe()
		large := `"` + strings.Repeat("x", smallBody) + `"`
		for range maxLargeBodies {
			go func() { _ = send("a", io.MultiReader(strings.NewReader(large), slow)) }()
		}
		synctest.Wait()

		assert.ErrorIs(t, send("a", strings.NewReader(large)), context.DeadlineExceeded)
		assert.NoError(t, send("a", strings.NewReader("{}")))
		assert.NoError(t, send("a", io.MultiReader(strings.NewReader("{}"))), "of unknown length")
		assert.NoError(t, send("b", strings.NewReader(large)))
		assert.NoError(t, feed.Close())
		assert.NoError(t, send("a", strings.NewReader(large)))
	})
}

func TestAnAttachmentThatFailsIsRefusedOrBroken(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := SendAttachment(w, r, "text/plain", "x", func(w io.Writer) error {
			_, _ = io.Copy(w, strings.NewReader(r.URL.RawQuery))
			return io.ErrUnexpectedEOF
		})
		http.Error(w, err.Error(), http.StatusBadGateway)
	}))
	defer server.Close()
	get := func(part string) (status int, disposition, body string, _ error) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"?"+part, nil)
		require.NoError(t, err)
		reply, err := server.Client().Do(request)
		require.NoError(t, err)
		defer reply.Body.Close()
		read, err := io.ReadAll(reply.Body)
		return reply.StatusCode, reply.Header.Get("Content-Disposition"), string(read), err
	}

	status, disposition, _, err := get("")
	assert.Equal(t, []any{http.StatusBadGateway, "", nil}, []any{status, disposition, err})
	status, _, body, err := get("part")
	assert.Equal(t, []any{http.StatusOK, "part", io.ErrUnexpectedEOF}, []any{status, body, err})
}

func TestAnAttachmentIsRefusedWhereABreakWouldLookLikeItsEnd(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	request.Proto, request.ProtoMinor = "HTTP/1.0", 0
	assert.ErrorContains(t, SendAttachment(httptest.NewRecorder(), request, "text/plain", "x", func(io.Writer) error { return nil }), "needs HTTP/1.1")
}
