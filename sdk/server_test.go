package sdk_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type reply func(http.ResponseWriter)

func answer(status int, body string) reply {
	return func(w http.ResponseWriter) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func ok(body string) reply { return answer(http.StatusOK, body) }

func refuse(code string) reply {
	return answer(http.StatusForbidden, fmt.Sprintf(`{"code": %q, "approval_id": "a"}`, code))
}

func hangUp(http.ResponseWriter) { panic(http.ErrAbortHandler) }

// breakOff sends the headers and the start of a body, and hangs up.
func breakOff(start reply) reply {
	return func(w http.ResponseWriter) {
		start(w)
		w.(http.Flusher).Flush()
		hangUp(w)
	}
}

type received struct{ line, key, body string }

// scripted returns a client of a server that gives these replies in turn, and a view of what that has received.
func scripted(t *testing.T, replies ...reply) (*sdk.Client, func() []received) {
	var lock sync.Mutex
	var requests []received
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		lock.Lock()
		turn := len(requests)
		requests = append(requests, received{r.Method + " " + r.URL.Path, r.Header.Get("Idempotency-Key"), string(body)})
		lock.Unlock()
		if turn >= len(replies) {
			t.Errorf("one request too many: %s %s", r.Method, r.URL)
			hangUp(w)
		}
		replies[turn](w)
	}))
	// On a connection that it has used before, net/http would do some of the retrying itself.
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	client, err := sdk.New(server.URL, "key")
	require.NoError(t, err)
	return client, func() []received {
		lock.Lock()
		defer lock.Unlock()
		return slices.Clone(requests)
	}
}
