package e2e

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// screen is a terminal that a test types on.
type screen struct {
	t *testing.T
	io.ReadWriter
}

func (b box) terminal(options sdk.TerminalOptions) (*sdk.Terminal, screen) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	b.t.Cleanup(cancel)
	terminal, err := b.client.Terminal(ctx, b.ID, options)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = terminal.Close() })
	return terminal, screen{b.t, terminal}
}

// expect types keys, and reads until text shows.
func (s screen) expect(keys, text string) {
	s.t.Helper()
	_, err := io.WriteString(s, keys)
	require.NoError(s.t, err)
	var shown strings.Builder
	for !strings.Contains(shown.String(), text) {
		_, err := io.CopyN(&shown, s, 1)
		require.NoError(s.t, err, "waiting for %q after %q", text, shown.String())
	}
}

func TestTerminalSizeAndCharacterSet(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	terminal, s := b.terminal(sdk.TerminalOptions{})
	s.expect("stty size; locale charmap\n", "24 80\r\nUTF-8")
	require.NoError(t, terminal.Resize(sdk.TTYSize{Rows: 50, Cols: 132}))
	s.expect("stty size\n", "50 132")
	require.NoError(t, client.Resize(t.Context(), b.ID, terminal.ProcessID, sdk.TTYSize{Rows: 30, Cols: 100}))
	s.expect("stty size\n", "30 100")
}

func TestTerminalInterruptAndLogout(t *testing.T) {
	b := newBox(t, withRoot)
	terminal, s := b.terminal(sdk.TerminalOptions{})
	for range 2 {
		s.expect("sleep 99\n", "sleep 99")
		b.awaitShell("pgrep -x sleep")
		s.expect("\x03", "$ ")
		s.expect("echo status=$?\n", "status=130")
	}
	s.expect("sudo id -un; (exit 7)\n", "root")
	s.expect("", "$ ")
	s.expect("\x04", "logout")
	_, err := io.Copy(io.Discard, terminal)
	require.NoError(t, err)
	assert.Equal(t, 7, terminal.Exit.ExitCode)
}

func TestTerminalHangsUpOnlyItsOwnCommand(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	own, s := b.terminal(sdk.TerminalOptions{Command: "echo up; sleep 600"})
	s.expect("", "up")
	require.NoError(t, own.Close())
	b.awaitShell("! pgrep -x sleep")

	lasting, err := client.StartProcess(t.Context(), b.ID, sdk.ProcessRequest{TTY: &sdk.TTYSize{}})
	require.NoError(t, err)
	first, s := b.terminal(sdk.TerminalOptions{ProcessID: lasting.ID})
	s.expect("n=20; echo $((n+1))\n", "21")
	require.NoError(t, first.Close())
	second, s := b.terminal(sdk.TerminalOptions{ProcessID: lasting.ID})
	s.expect("echo $((n*4242))\n", "84840")

	require.NoError(t, client.DeleteSession(t.Context(), b.ID))
	_, err = io.Copy(io.Discard, second)
	requireProblem(t, err, sdk.CodeSessionEnded)
}

func TestShellCommand(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	cmd := cli{}.command(t, "shell", b.ID)
	cmd.Stdin = nil
	local, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 33, Cols: 99})
	require.NoError(t, err)
	defer local.Close()
	s := screen{t, local}
	s.expect("", "$ ")
	s.expect("stty size\n", "33 99")
	require.NoError(t, pty.Setsize(local, &pty.Winsize{Rows: 44, Cols: 111}))
	s.expect("until [ $(stty size | tr ' ' x) = 44x111 ]; do sleep 0.1; done; echo $((6*707))\n", "4242")
	s.expect("exit 3\n", "logout")
	_ = cmd.Wait()
	assert.Equal(t, 3, cmd.ProcessState.ExitCode())
}

func TestShellEndsWithItsPipedInput(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	piped := cli{}.run(t, "shell", "--command", "timeout --foreground 30 sh -c 'cat; cat; exit 3'", b.ID)
	assert.Equal(t, 3, piped.status, "each cat needs its own end of input")
}

func TestTerminalResizesCountAsCalls(t *testing.T) {
	c := newCompany(t, shared, sdk.Quota{RequestsPerMinute: new(int64(20))})
	b := newBoxOn(t, c.backend, sdk.SessionRequest{})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	terminal := must(c.backend.Terminal(ctx, b.ID, sdk.TerminalOptions{Command: "sleep 600"}))(t)
	defer terminal.Close()
	for rows := range uint16(60) {
		_ = terminal.Resize(sdk.TTYSize{Rows: rows + 1, Cols: 80}) // it fails once the server has hung up
	}
	assert.ErrorContains(t, failure(io.ReadAll(terminal)), sdk.CodeQuotaExceeded)
}
