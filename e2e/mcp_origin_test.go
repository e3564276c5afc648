package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestMCPRefusesAnotherOrigin(t *testing.T) {
	task, _ := job(t, client, sdk.TaskRequest{})
	token := must(client.MintToken(t.Context(), task.ID, sdk.TokenRequest{}))(t).Token
	for origin, status := range map[string]int{shared.URL: http.StatusOK, "https://other.test": http.StatusForbidden} {
		assert.Equal(t, status, raw(t, "POST", sdk.MCPPath, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`),
			"Authorization", "Bearer "+token, "Origin", origin, "Accept", "application/json, text/event-stream").status, origin)
	}
}
