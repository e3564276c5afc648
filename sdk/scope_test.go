package sdk_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var (
	running = ok(`{"id": "s", "state": "running", "started_at": "2026-01-01T00:00:00Z"}`)
	deleted = received{line: "DELETE /v1/sessions/s"}
	errBoom = errors.New("boom")
)

func TestAScopeDeletesItsSessionAfterAPanic(t *testing.T) {
	client, requests := scripted(t, running, running, ok(""))
	assert.PanicsWithValue(t, errBoom, func() {
		_ = client.WithSession(t.Context(), sdk.SessionRequest{}, func(*sdk.Session) error { panic(errBoom) })
	})
	assert.Contains(t, requests(), deleted)
}

func TestAScopeDeletesItsSessionAfterACancellation(t *testing.T) {
	client, requests := scripted(t, running, running, ok(""))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := client.WithSession(ctx, sdk.SessionRequest{}, func(*sdk.Session) error {
		cancel()
		return ctx.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.Contains(t, requests(), deleted)
}

func TestAScopeDeletesASessionThatItGaveUpInTheQueue(t *testing.T) {
	queued := ok(`{"id": "s", "state": "queued"}`)
	client, requests := scripted(t, queued, refuse(sdk.CodeInternal), queued, ok(""))
	err := client.WithSession(t.Context(), sdk.SessionRequest{}, func(*sdk.Session) error { return errBoom })
	assert.True(t, sdk.HasCode(err, sdk.CodeInternal), err)
	assert.Contains(t, requests(), deleted)
}

func TestAFailedReleaseNeverHidesTheScopesError(t *testing.T) {
	for own, want := range map[error]error{nil: sdk.ErrDenied, errBoom: errBoom} {
		client, _ := scripted(t, running, running, refuse(sdk.CodeForbidden))
		assert.ErrorIs(t, client.WithSession(t.Context(), sdk.SessionRequest{}, func(*sdk.Session) error { return own }), want)
	}
}

func TestAReleaseLeavesAQuarantinedSession(t *testing.T) {
	for name, script := range map[string][]reply{
		"that it sees":       {ok(`{"id": "s", "state": "quarantined"}`)},
		"that it is told of": {running, refuse(sdk.CodeSessionQuarantined)},
	} {
		client, requests := scripted(t, script...)
		quarantined, err := client.ReleaseSession(t.Context(), "s")
		require.NoError(t, err, name)
		assert.True(t, quarantined, name)
		assert.Len(t, requests(), len(script), name)
	}
}
