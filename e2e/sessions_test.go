package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func listIDs(t *testing.T, client *sdk.Client, filter sdk.SessionFilter) (ids []string) {
	t.Helper()
	for session, err := range client.ListSessions(t.Context(), filter) {
		require.NoError(t, err)
		ids = append(ids, session.ID)
	}
	return ids
}

func TestSessionLifecycle(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dev *deployment) {
		client := dev.Client
		batch := map[string]string{"batch": `a'b"c=,%;-- ü`}
		labelled := func(role string) box {
			return newBoxOn(t, client, sdk.SessionRequest{Labels: map[string]string{"batch": batch["batch"], "role": role}})
		}
		first, second, third := labelled("x"), labelled("y"), labelled("y")
		other := newBoxOn(t, client, sdk.SessionRequest{Labels: map[string]string{"role": "y"}})
		first.Token = "" // only a create returns it
		assert.Equal(t, first.Session, first.current())
		assert.Equal(t, "42", first.sh("echo 42"))
		require.NotEmpty(t, traces(dev.Dev, first.ID))

		assert.Equal(t, []string{third.ID, second.ID, first.ID}, listIDs(t, client, sdk.SessionFilter{Labels: batch}))
		assert.Equal(t, []string{third.ID, second.ID}, listIDs(t, client, sdk.SessionFilter{Labels: second.Labels}))
		assert.Equal(t, []string{second.ID}, listIDs(t, client, sdk.SessionFilter{
			Template: "base", Since: second.CreatedAt.In(time.FixedZone("", 5*3600)), Until: third.CreatedAt,
		}))

		require.NoError(t, client.DeleteSession(t.Context(), first.ID))
		assert.Empty(t, traces(dev.Dev, first.ID), "the reply comes after the teardown")
		assert.Equal(t, sdk.StateEnded, first.awaitEnd(sdk.EndDeleted).State)
		require.NoError(t, client.DeleteSession(t.Context(), first.ID))
		_, err := client.Exec(t.Context(), first.ID, sdk.ExecRequest{Command: "true"})
		assert.Equal(t, sdk.EndDeleted, requireProblem(t, err, sdk.CodeSessionEnded).EndReason)
		assert.Equal(t, []string{first.ID}, listIDs(t, client, sdk.SessionFilter{Labels: batch, States: []string{sdk.StateEnded}}))

		deleted, err := client.DeleteSessions(t.Context(), batch)
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{second.ID, third.ID}, deleted.IDs)
		assert.Equal(t, sdk.StateRunning, other.current().State)
	})
}

func TestDeadlines(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, dev *deployment) {
		extended := newBoxOn(t, dev.Client, sdk.SessionRequest{TimeoutSeconds: 3})
		moved, err := dev.Client.ExtendSession(t.Context(), extended.ID, time.Hour)
		require.NoError(t, err)
		same, err := dev.Client.ExtendSession(t.Context(), extended.ID, time.Second)
		require.NoError(t, err)
		assert.Equal(t, moved.ExpiresAt, same.ExpiresAt, "an extension never shortens")

		idle := newBoxOn(t, dev.Client, sdk.SessionRequest{IdleTimeoutSeconds: 1})
		busy := newBoxOn(t, dev.Client, sdk.SessionRequest{TimeoutSeconds: 6})
		_, err = dev.Client.Exec(t.Context(), busy.ID, sdk.ExecRequest{Command: "sleep 600"})
		assert.Equal(t, sdk.EndTimeout, requireProblem(t, err, sdk.CodeSessionEnded).EndReason)
		assert.False(t, busy.current().EndedAt.Before(busy.ExpiresAt))
		idle.awaitEnd(sdk.EndIdleTimeout)
		requireNoTraces(t, dev.Dev, busy.ID)
		requireNoTraces(t, dev.Dev, idle.ID)
		_, err = dev.Client.ExtendSession(t.Context(), busy.ID, time.Hour)
		requireProblem(t, err, sdk.CodeSessionEnded)
		extended.sh("true")
	})
}

func TestListPaging(t *testing.T) {
	var want, got []string
	for range 3 {
		want = append([]string{newBox(t, sdk.SessionRequest{Labels: map[string]string{"paged": "yes"}}).ID}, want...)
	}
	for cursor, pages := "", 0; pages == 0 || cursor != ""; pages++ {
		require.Less(t, pages, 2)
		var page sdk.Page[sdk.Session]
		raw(t, "GET", "/v1/sessions?label=paged%3Dyes&state=running,starting&limit=2&cursor="+cursor, nil).decode(t, &page)
		for _, session := range page.Items {
			got = append(got, session.ID)
		}
		cursor = page.NextCursor
	}
	assert.Equal(t, want, got)
	assert.JSONEq(t, `{"items":[],"next_cursor":""}`, string(raw(t, "GET", "/v1/sessions?label=paged%3Dno", nil).body))
}

func TestCreateIsIdempotent(t *testing.T) {
	labels := map[string]string{"once": "yes"}
	defer client.DeleteSessions(t.Context(), labels) //nolint:errcheck // clean-up
	create := func(body string) answer {
		return raw(t, "POST", "/v1/sessions", strings.NewReader(body), "Idempotency-Key", "create-once")
	}
	answers := make([]answer, 4)
	var calls sync.WaitGroup
	for i := range answers {
		calls.Go(func() { answers[i] = create(`{"labels":{"once":"yes"}}`) })
	}
	calls.Wait()
	created := listIDs(t, client, sdk.SessionFilter{Labels: labels})
	require.Len(t, created, 1)
	for _, reply := range answers {
		var session sdk.Session
		reply.decode(t, &session)
		assert.Equal(t, []any{201, created[0], sdk.StateRunning}, []any{reply.status, session.ID, session.State})
	}
	assert.Equal(t, sdk.CodeIdempotencyConflict, create(`{"cpus":2}`).problem(t).Code)
}

// Fiber reuses its buffers, so a value kept from one request can change with the next.
func TestStoredValuesSurviveTheNextRequest(t *testing.T) {
	boxes := []box{newBox(t, sdk.SessionRequest{}), newBox(t, sdk.SessionRequest{})}
	client.HTTP.CloseIdleConnections()
	var started []*sdk.Process
	for i := range 8 {
		started = append(started, boxes[i%2].start(fmt.Sprintf("sleep 0.3; echo %d", i)))
	}
	for i, process := range started {
		output, _ := boxes[i%2].wait(process.ID, 0)
		assert.Equal(t, fmt.Sprintln(i), output)
		_, err := client.GetProcess(t.Context(), boxes[(i+1)%2].ID, process.ID)
		requireProblem(t, err, sdk.CodeProcessNotFound)
	}
}
