package process

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestLogSurvivesATornWrite(t *testing.T) {
	dir := t.TempDir()
	log, err := openLog(dir, 1)
	require.NoError(t, err)
	require.NoError(t, log.append(t.Context(), wire.Frame{Kind: wire.FrameStdout, Payload: []byte("whole ")}))
	_, err = log.writer.Write(wire.Frame{Kind: wire.FrameStdout, Payload: []byte("torn")}.Append(nil)[:7])
	require.NoError(t, err)

	log, err = openLog(dir, 1)
	require.NoError(t, err)
	require.NoError(t, log.append(t.Context(), wire.Frame{Kind: wire.FrameStderr, Payload: []byte("next")}))
	reader, err := log.newReader(2)
	require.NoError(t, err)
	defer reader.Close()
	for _, want := range []wire.Frame{{Kind: wire.FrameStdout, Payload: []byte("ole ")}, {Kind: wire.FrameStderr, Payload: []byte("next")}} {
		frame, err := reader.Next(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, frame)
	}
}

// runAgainst runs one command against an agent that answers with stream.
func runAgainst(t *testing.T, stream []byte) wire.Result {
	return resultOf(t, wire.StartProcess{ID: "p"}, func(w *wire.Response, r *http.Request) error {
		if r.URL.Path != "/processes" {
			return wire.Errorf(wire.CodeSessionEnded, "forged")
		}
		_, err := w.Write(append(wire.JSONFrame(wire.FrameStart, wire.Started{PID: 2}).Append(nil), stream...))
		return err
	})
}

// resultOf returns what the server would get of a command. If that has a timeout, its reader stalls.
func resultOf(t *testing.T, command wire.StartProcess, answer wire.Handler) wire.Result {
	agent := httptest.NewServer(answer)
	defer agent.Close()
	results := make(chan wire.Result, 1)
	session, end := context.WithCancel(t.Context())
	table := NewTable(session, Config{
		Dir: t.TempDir(), OutputMiB: 1, Suspended: func() (time.Duration, bool) { return 0, false }, Busy: func() func() { return func() {} },
		Refusals: func(time.Time) []wire.Refusal { return nil },
		Report:   func(result wire.Result) error { results <- result; return nil },
		Agent: wire.NewClient(func(ctx context.Context) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", agent.Listener.Addr().String())
			if err != nil {
				return nil, err
			}
			return conn, conn.(*net.TCPConn).SetReadBuffer(1 << 20)
		}),
	})
	reader, err := table.Start(command)
	require.NoError(t, err)
	if command.Timeout == 0 {
		reader.Close()
	}
	result := <-results
	reader.Close()
	end()
	<-table.Close()
	_, err = os.Stat(table.Dir)
	require.ErrorIs(t, err, os.ErrNotExist)
	return result
}

func TestAFloodThatIsSlowToDieStillEndsAsTimedOut(t *testing.T) {
	t.Run("a command", func(t *testing.T) { floodUntilKilled(t, func(kill func()) { time.Sleep(time.Second); kill() }) })
	t.Run("a cell, whose agent answers first", func(t *testing.T) { floodUntilKilled(t, func(kill func()) { time.AfterFunc(time.Second, kill) }) })
}

func floodUntilKilled(t *testing.T, onSignal func(kill func())) {
	var killed atomic.Bool
	result := resultOf(t, wire.StartProcess{ID: "p", Timeout: 100 * time.Millisecond}, func(w *wire.Response, r *http.Request) error {
		if strings.HasSuffix(r.URL.Path, "/signal") {
			onSignal(func() { killed.Store(true) })
		}
		if r.URL.Path != "/processes" {
			return w.JSON(struct{}{})
		}
		err := w.Frame(wire.JSONFrame(wire.FrameStart, wire.Started{PID: 2}))
		for err == nil && !killed.Load() {
			err = w.Frame(wire.Frame{Kind: wire.FrameStdout, Payload: make([]byte, wire.MaxFrame)})
		}
		return w.Frame(wire.JSONFrame(wire.FrameEnd, wire.Outcome{Exit: &wire.Exit{Code: killedStatus}}))
	})
	assert.Equal(t, &wire.Exit{Code: killedStatus, TimedOut: true}, result.Exit, result.Error)
}

func TestAgentCannotSpeakForTheWorker(t *testing.T) {
	end := func(outcome wire.Outcome) []byte { return wire.JSONFrame(wire.FrameEnd, outcome).Append(nil) }
	for name, stream := range map[string][]byte{
		"no exit":         wire.Frame{Kind: wire.FrameStdout, Payload: []byte("x")}.Append(nil),
		"huge frame":      {byte(wire.FrameStdout), 0xff, 0xff, 0xff, 0xff},
		"negative gap":    wire.GapFrame(-5).Append(nil),
		"endless gaps":    bytes.Repeat(wire.GapFrame(1<<48).Append(nil), 100),
		"not frames":      []byte(strings.Repeat("garbage", 100)),
		"impossible exit": end(wire.Outcome{Exit: &wire.Exit{Code: 1000}}),
		"forged end":      end(wire.Outcome{Error: wire.End{Reason: wire.EndDeleted}.Err()}),
	} {
		t.Run(name, func(t *testing.T) {
			result := runAgainst(t, stream)
			assert.Nil(t, result.Exit)
			assert.Equal(t, []any{wire.CodeSandboxError, (*wire.End)(nil)}, []any{result.Error.Code, result.Error.End})
		})
	}
	assert.Equal(t, &wire.Exit{Code: 137}, runAgainst(t, end(wire.Outcome{Exit: &wire.Exit{Code: 137, TimedOut: true}})).Exit)
}
