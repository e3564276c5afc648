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
