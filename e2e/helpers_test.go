package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// patience bounds every wait. It is no speed target.
const patience = 60 * time.Second

// box is a session that ends with its test.
type box struct {
	*sdk.Session
	t      *testing.T
	client *sdk.Client
	files  sdk.Files
}

func newBox(t *testing.T, request sdk.SessionRequest) box {
	t.Helper()
	return newBoxOn(t, client, request)
}

func newBoxOn(t *testing.T, client *sdk.Client, request sdk.SessionRequest) box {
	t.Helper()
	session, err := client.CreateSession(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, sdk.StateRunning, session.State)
	t.Cleanup(func() { _ = client.DeleteSession(context.Background(), session.ID) })
	return box{session, t, client, client.Files(session.ID)}
}

var withRoot = sdk.SessionRequest{Sandbox: sdk.SandboxSettings{Root: true}}

func (b box) exec(request sdk.ExecRequest) *sdk.ExecResult {
	b.t.Helper()
	result, err := b.client.Exec(b.t.Context(), b.ID, request)
	require.NoError(b.t, err)
	return result
}

func (b box) try(command string) *sdk.ExecResult {
	b.t.Helper()
	return b.exec(sdk.ExecRequest{Command: command})
}

// sh runs a command that must succeed, and returns its trimmed output.
func (b box) sh(command string) string {
	b.t.Helper()
	result := b.try(command)
	require.Zero(b.t, result.ExitCode, "%s: %s%s", command, result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

func shell(command string) sdk.ProcessRequest {
	return sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: command}}
}

func (b box) start(command string) *sdk.Process {
	b.t.Helper()
	process, err := b.client.StartProcess(b.t.Context(), b.ID, shell(command))
	require.NoError(b.t, err)
	return process
}

func (b box) stream(request sdk.ProcessRequest) *sdk.Stream {
	b.t.Helper()
	stream, err := b.client.ExecStream(b.t.Context(), b.ID, request)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = stream.Close() })
	return stream
}

// wait attaches to a command, and returns its output from offset on and its exit.
func (b box) wait(processID string, offset int64) (string, *sdk.Exit) {
	b.t.Helper()
	stream, err := b.client.Attach(b.t.Context(), b.ID, processID, offset)
	require.NoError(b.t, err)
	var output bytes.Buffer
	exit, err := stream.Wait(b.t.Context(), &output, &output)
	require.NoError(b.t, err)
	return output.String(), exit
}

func (b box) write(path, content string) {
	b.t.Helper()
	_, err := b.files.Write(b.t.Context(), path, strings.NewReader(content), 0)
	require.NoError(b.t, err)
}

func (b box) read(path string) string {
	b.t.Helper()
	body, err := b.files.Read(b.t.Context(), path)
	require.NoError(b.t, err)
	defer body.Close()
	content, err := io.ReadAll(body)
	require.NoError(b.t, err)
	return string(content)
}

func (b box) current() *sdk.Session {
	b.t.Helper()
	session, err := b.client.GetSession(b.t.Context(), b.ID)
	require.NoError(b.t, err)
	return session
}

func (b box) awaitEnd(reason string) *sdk.Session {
	b.t.Helper()
	eventually(b.t, "the session ends", func() bool { return b.current().EndedAt != nil })
	ended := b.current()
	require.Equal(b.t, reason, ended.EndReason, ended.EndDetail)
	return ended
}

func (b box) awaitShell(condition string) {
	b.t.Helper()
	eventually(b.t, condition, func() bool { return b.try(condition).ExitCode == 0 })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(25 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "never happened: %s", what)
	}
}

// nextEvent skips heartbeats.
func nextEvent(stream *sdk.Stream) (sdk.Event, error) {
	for {
		if event, err := stream.Next(); err != nil || event.Type != sdk.EventHeartbeat {
			return event, err
		}
	}
}

func requireProblem(t *testing.T, err error, code string) sdk.Problem {
	t.Helper()
	var problem *sdk.Problem
	require.ErrorAs(t, err, &problem)
	require.Equal(t, code, problem.Code, problem.Detail)
	return *problem
}

// answer is the reply to a request made without the SDK.
type answer struct {
	status int
	header http.Header
	body   []byte
}

func (a answer) decode(t *testing.T, into any) {
	t.Helper()
	require.NoError(t, json.Unmarshal(a.body, into), "%d %s", a.status, a.body)
}

func (a answer) problem(t *testing.T) (problem sdk.Problem) {
	t.Helper()
	require.Equal(t, "application/problem+json", a.header.Get("Content-Type"), "%d %s", a.status, a.body)
	a.decode(t, &problem)
	require.Equal(t, a.status, problem.Status)
	return problem
}

// raw calls the shared deployment with its key. headers are names and values.
func raw(t *testing.T, method, path string, body io.Reader, headers ...string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, shared.URL+path, body)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+shared.APIKey)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.HTTP.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return answer{response.StatusCode, response.Header, content}
}

// cli is a run of the command line against the shared deployment.
type cli struct {
	dir, stdin string
	env        []string
}

type cliResult struct {
	stdout, stderr string
	status         int
}

func (c cli) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), shared.Program, args...)
	cmd.Dir, cmd.Stdin = c.dir, strings.NewReader(c.stdin)
	cmd.Env = append([]string{sdk.EnvURL + "=" + shared.URL, sdk.EnvAPIKey + "=" + shared.APIKey, "HOME=" + t.TempDir()}, c.env...)
	return cmd
}

func (c cli) run(t *testing.T, args ...string) cliResult {
	t.Helper()
	return finish(t, c.command(t, args...))
}

func finish(t *testing.T, cmd *exec.Cmd) cliResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait()
	return cliResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (c cli) ok(t *testing.T, args ...string) string {
	t.Helper()
	result := c.run(t, args...)
	require.Zero(t, result.status, "%v: %s%s", args, result.stdout, result.stderr)
	return strings.TrimSpace(result.stdout)
}

func traces(dev *devproc.Dev, prefix string) []string { return devproc.Traces(dev.Layout(), prefix) }

const anySession, anyWarm = "ses_", "sbx_"

func requireNoTraces(t *testing.T, dev *devproc.Dev, prefix string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, traces(dev, prefix)) }, patience, 50*time.Millisecond)
}

// statusKiB reads a size from a process's status, such as VmHWM.
func statusKiB(t *testing.T, pid int, key string) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), key+":")
	size, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(t, err)
	return size
}
