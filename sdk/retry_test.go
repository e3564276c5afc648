package sdk_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var command = sdk.ExecRequest{Command: "date"}

func requireOneKeyedCall(t *testing.T, requests []received, times int) {
	t.Helper()
	require.Len(t, requests, times)
	assert.NotEmpty(t, requests[0].key)
	assert.NotEmpty(t, requests[0].body)
	for _, again := range requests[1:] {
		assert.Equal(t, requests[0], again)
	}
}

func TestExecIsRetriedUnderOneKey(t *testing.T) {
	for name, fault := range map[string]reply{
		"no reply":       hangUp,
		"only headers":   breakOff(ok("")),
		"half a reply":   breakOff(ok(`{"stderr": "stale", "std`)),
		"half a refusal": breakOff(answer(http.StatusServiceUnavailable, `{"code`)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, requests := scripted(t, fault, fault, ok(`{"stdout": "today"}`))
			result, err := client.Exec(t.Context(), "s", command)
			require.NoError(t, err)
			assert.Equal(t, &sdk.ExecResult{Stdout: "today"}, result)
			requireOneKeyedCall(t, requests(), 3)
		})
	}
}

func TestEachCallHasAKeyOfItsOwn(t *testing.T) {
	client, requests := scripted(t, ok("{}"), ok("{}"))
	for range 2 {
		_, err := client.Exec(t.Context(), "s", command)
		require.NoError(t, err)
	}
	assert.NotEqual(t, requests()[0].key, requests()[1].key)
}

func TestFaultsOfAnyKindShareThreeAttempts(t *testing.T) {
	client, requests := scripted(t, hangUp, breakOff(ok("{")), breakOff(ok("{")))
	_, err := client.Exec(t.Context(), "s", command)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	requireOneKeyedCall(t, requests(), 3)
}

func TestAReadAndADeleteAreRetriedWithNoKey(t *testing.T) {
	client, requests := scripted(t, breakOff(ok(`{"id`)), ok(`{"id": "s"}`), hangUp, ok(""))
	session, err := client.GetSession(t.Context(), "s")
	require.NoError(t, err)
	require.NoError(t, client.DeleteSession(t.Context(), session.ID))
	read, remove := received{line: "GET /v1/sessions/s"}, received{line: "DELETE /v1/sessions/s"}
	assert.Equal(t, []received{read, read, remove, remove}, requests())
}

func TestACallThatIsUnsafeToRepeatIsMadeOnce(t *testing.T) {
	for _, fault := range []reply{hangUp, breakOff(ok(""))} {
		client, requests := scripted(t, fault)
		require.Error(t, client.Signal(t.Context(), "s", "p", "SIGINT"))
		assert.Len(t, requests(), 1)
	}
}

func TestAWholeReplyIsNeverRetried(t *testing.T) {
	for _, whole := range []reply{refuse(sdk.CodeForbidden), answer(http.StatusBadGateway, "a proxy's page"), ok("not JSON")} {
		client, requests := scripted(t, whole)
		_, err := client.Exec(t.Context(), "s", command)
		require.Error(t, err)
		assert.Len(t, requests(), 1)
	}
}

func TestCancellingEndsTheRetries(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client, requests := scripted(t, breakOff(func(http.ResponseWriter) { cancel() }))
	_, err := client.Exec(ctx, "s", command)
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, requests(), 1)
}

func TestAHeldCallIsStillRetried(t *testing.T) {
	client, requests := scripted(t, refuse(sdk.CodeApprovalRequired), ok(`{"state": "approved"}`), breakOff(ok("{")), ok("{}"))
	holds := 0
	client.OnHold = func(*sdk.Problem) { holds++ }
	_, err := client.Exec(t.Context(), "s", command)
	require.NoError(t, err)
	assert.Equal(t, 1, holds)
	requireOneKeyedCall(t, requests()[2:], 2)
}

const (
	startEvent = `{"type": "start", "process_id": "p"}` + "\n"
	lastEvents = `{"type": "stdout", "data": "aGk=", "offset": 2}` + "\n" + `{"type": "exit", "exit": {"exit_code": 3}}` + "\n"
)

func requireOutput(t *testing.T, stream *sdk.Stream, err error) {
	t.Helper()
	require.NoError(t, err)
	var stdout strings.Builder
	exit, err := stream.Wait(t.Context(), &stdout, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, []any{"p", "hi", 3}, []any{stream.ProcessID, stdout.String(), exit.ExitCode})
}

func TestAStreamThatBreaksBeforeItsStartIsRetriedUnderOneKey(t *testing.T) {
	script := []reply{breakOff(ok(`{"type": "sta`)), ok(""), ok(startEvent + lastEvents)}
	client, requests := scripted(t, script...)
	stream, err := client.ExecStream(t.Context(), "s", sdk.ProcessRequest{ExecRequest: command})
	requireOutput(t, stream, err)
	requireOneKeyedCall(t, requests(), 3)

	client, requests = scripted(t, script...)
	stream, err = client.StreamCode(t.Context(), "s", sdk.CodeRequest{Code: "1"})
	requireOutput(t, stream, err)
	requireOneKeyedCall(t, requests(), 3)
}

func TestAStreamThatNeverStartsIsBroken(t *testing.T) {
	client, requests := scripted(t, ok(""), ok(""), ok(""))
	_, err := client.ExecStream(t.Context(), "s", sdk.ProcessRequest{ExecRequest: command})
	require.ErrorIs(t, err, sdk.ErrStreamBroken)
	requireOneKeyedCall(t, requests(), 3)
}

func TestAStreamThatHasStartedIsReattachedInstead(t *testing.T) {
	client, requests := scripted(t, breakOff(ok(startEvent)), ok(startEvent+lastEvents))
	stream, err := client.ExecStream(t.Context(), "s", sdk.ProcessRequest{ExecRequest: command})
	requireOutput(t, stream, err)
	assert.Equal(t, []received{{line: "GET /v1/sessions/s/processes/p/output"}}, requests()[1:])
}
