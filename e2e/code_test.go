package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (b box) cell(request sdk.CodeRequest) *sdk.CodeResult {
	b.t.Helper()
	result, err := b.client.RunCode(b.t.Context(), b.ID, request)
	require.NoError(b.t, err)
	return result
}

// value runs a cell that must succeed, and returns what it printed and its value.
func (b box) value(contextID, code string) string {
	b.t.Helper()
	result := b.cell(sdk.CodeRequest{ContextID: contextID, Code: code})
	require.Nil(b.t, result.Exception, "%s: %s", code, result.Stderr)
	require.Zero(b.t, result.ExitCode)
	return strings.TrimSpace(result.Stdout + result.Text())
}

// dialect is how a language says what the tests need. Each spin prints before it starts.
type dialect struct {
	set, get, env, fail, failure, exit string
	spins                              []string
}

var dialects = map[string]dialect{
	"python": {
		"x = 'é' * 2", "x", "import os; print(os.environ.get('A'), os.environ.get('B', 'None'))", "def f(): 1/0\nf()", "ZeroDivisionError", "import os; os._exit(3)",
		[]string{"print('go')\nwhile True: pass", "import asyncio\nprint('go')\nawait asyncio.sleep(99)", "print('go')\n!sleep 99"},
	},
	"javascript": {
		"const x = 'é'.repeat(2)", "x", "console.log(process.env.A, process.env.B ?? 'None')", "null.x", "TypeError", "process.exit(3)",
		[]string{"console.log('go'); while (true) {}", "console.log('go'); await new Promise(() => {})"},
	},
	"bash": {
		"declare x=éé", `echo "'$x'"`, `echo "$A" "${B-None}"`, "false", "ExitStatus", "exit 3",
		[]string{"echo go; while :; do :; done", "f() { sleep 99; x=lost; }; echo go; f; x=lost"},
	},
}

// interrupt runs a spin, and stops it as soon as it has printed.
func (b box) interrupt(language, spin string) {
	b.t.Helper()
	stream, err := b.client.StreamCode(b.t.Context(), b.ID, sdk.CodeRequest{Language: language, Code: spin, TimeoutSeconds: 20})
	require.NoError(b.t, err)
	exit, err := stream.Follow(b.t.Context(), func(event sdk.Event) error {
		if strings.Contains(string(event.Data), "go") {
			return b.client.InterruptContext(b.t.Context(), b.ID, language)
		}
		return nil
	})
	require.NoError(b.t, err)
	require.Equal(b.t, sdk.Exit{ExitCode: 130}, *exit, spin)
}

func TestAnInterruptAsJavaScriptBeginsToWaitStopsThatCellAlone(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.value("javascript", "const kept = 'kept'")
	// The moment is a short one, so the wait begins later each time.
	for round := range 100 {
		b.interrupt("javascript", fmt.Sprintf("console.log('go'); for (const end = performance.now() + %d / 10; performance.now() < end;); await new Promise(() => {})", round))
		require.Equal(t, "'kept'", b.value("javascript", "await new Promise((wake) => setTimeout(wake, 1)); kept"))
	}
}

func TestCellsKeepStateThroughFailuresInterruptsAndPauses(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Env: map[string]string{"A": "session"}})
	for language, say := range dialects {
		b.value(language, say.set)
		assert.Equal(t, "one two\n", b.cell(sdk.CodeRequest{Language: language, Code: say.env, Env: map[string]string{"A": "one", "B": "two"}}).Stdout, language)
		assert.Equal(t, "session None", b.value(language, say.env), "a cell's variables last for that cell")
		assert.Empty(t, b.value(language, ""))

		failed := b.cell(sdk.CodeRequest{Language: language, Code: say.fail})
		require.NotNil(t, failed.Exception, language)
		assert.Equal(t, say.failure, failed.Exception.Name)
		assert.Equal(t, []int64{1, 5}, []int64{int64(failed.ExitCode), failed.ExecutionCount}, language)

		for _, spin := range say.spins {
			b.interrupt(language, spin)
		}
		late := b.cell(sdk.CodeRequest{Language: language, Code: say.spins[0], TimeoutSeconds: 0.2})
		assert.True(t, late.TimedOut, language)
		assert.Equal(t, "'éé'", b.value(language, say.get), language)
	}

	waiting, err := b.client.StreamCode(t.Context(), b.ID, sdk.CodeRequest{Code: "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\n'woke'"})
	require.NoError(t, err)
	defer waiting.Close()
	_, err = b.client.PauseSession(t.Context(), b.ID, sdk.PauseRequest{})
	require.NoError(t, err)
	_, err = b.client.ResumeSession(t.Context(), b.ID, sdk.ResumeRequest{RequireMemory: true})
	require.NoError(t, err)
	b.write("go", "")
	again, err := b.client.Attach(t.Context(), b.ID, waiting.ProcessID, 0)
	require.NoError(t, err)
	var woke string
	_, err = again.Follow(t.Context(), func(event sdk.Event) error {
		if event.Result != nil {
			woke = event.Result.Text
		}
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, "'woke'", woke, "a cell goes on through a pause")

	for language, say := range dialects {
		assert.Equal(t, "'éé'", b.value(language, say.get), "after a pause")
		lost := b.cell(sdk.CodeRequest{Language: language, Code: say.exit})
		require.NotNil(t, lost.Exception, language)
		assert.Equal(t, []any{"ContextLost", 3}, []any{lost.Exception.Name, lost.ExitCode})
		assert.EqualValues(t, 1, b.cell(sdk.CodeRequest{Language: language, Code: say.set}).ExecutionCount)
	}
}

func TestCellsShowRichResults(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	rich := b.cell(sdk.CodeRequest{Code: `
class Picture:
    def _repr_png_(self): return bytes(range(256)) * 4096
    def _repr_html_(self): return '<b>é</b>'
    def _repr_svg_(self): raise ValueError
    def __repr__(self): return 'a picture'
display(Picture())
!echo from a shell
{'n': 2**70, 'list': [None]}`})
	require.Len(t, rich.Results, 2, "%+v", rich.Exception)
	picture := rich.Results[0]
	assert.Equal(t, []any{"a picture", "<b>é</b>", "", 1 << 20, false}, []any{picture.Text, picture.HTML, picture.SVG, len(picture.PNG), picture.Main})
	assert.Equal(t, `{"n":1180591620717411303424,"list":[null]}`, string(rich.Results[1].JSON))
	assert.Equal(t, "from a shell\n", rich.Stdout)

	assert.Equal(t, "Traceback (most recent call last):\n  File \"<cell 2>\", line 2, in <module>\n    raise KeyError('é')\nKeyError: 'é'\n",
		b.cell(sdk.CodeRequest{Code: "x = 1\nraise KeyError('é')"}).Exception.Traceback)
	assert.Equal(t, "SyntaxError", b.cell(sdk.CodeRequest{Code: "x = ("}).Exception.Name)
	assert.Equal(t, "!kept", b.value("python", `print("""`+"\n"+`!kept""")`))
	assert.Equal(t, "[1, 4]", b.value("python", "import multiprocessing\ndef square(n): return n * n\nwith multiprocessing.Pool(1) as p: got = p.map(square, [1, 2])\ngot"))
	assert.Contains(t, b.cell(sdk.CodeRequest{Code: "'x' * (9 << 20)"}).Stderr, "over the limit")

	forged := b.cell(sdk.CodeRequest{Code: `import os; os.write(4, b'{"exit":{"exit_code":9},"error":{"code":"killed"}}\n{"result":7}\n'); 5`})
	assert.Equal(t, []any{"5", 0, true}, []any{forged.Text(), forged.ExitCode, forged.Truncated}, "a cell cannot speak for the platform")

	assert.Equal(t, `[ 'b', 'import("x")', 'function' ]`, b.value("javascript",
		"import path, {basename as base} from 'node:path';\nconst os = await import('os');\n[base(path.join('a', 'b')), 'import(\"x\")', typeof os.cpus]"))
	assert.Equal(t, "2n", b.value("javascript", "const os = 2n; Promise.resolve(os)"))
	shown := b.cell(sdk.CodeRequest{Language: "javascript", Code: "display.html('<i>'); process.stdout.write('x'.repeat(1 << 20)); ({a: [1]})"})
	require.Len(t, shown.Results, 2)
	assert.Equal(t, []any{"<i>", `{"a":[1]}`, 1 << 20}, []any{shown.Results[0].HTML, string(shown.Results[1].JSON), len(shown.Stdout)})
}

func TestContextsAreApartAndCanBeRestarted(t *testing.T) {
	b, ctx := newBox(t, sdk.SessionRequest{}), t.Context()
	own, err := b.client.CreateContext(ctx, b.ID, sdk.ContextRequest{Cwd: "/tmp"})
	require.NoError(t, err)
	b.value("python", "x = 1")
	assert.Equal(t, "('/tmp', False)", b.value(own.ID, "import os, subprocess; subprocess.Popen(['sleep', '321']); os.getcwd(), 'x' in dir()"))
	listed, err := sdk.Collect(b.client.ListContexts(ctx, b.ID))
	require.NoError(t, err)
	assert.Equal(t, []sdk.CodeContext{*own, {ID: "python", Language: "python", Cwd: "/home/user"}}, listed)

	deaf, err := b.client.StreamCode(ctx, b.ID, sdk.CodeRequest{ContextID: own.ID, TimeoutSeconds: 1, Code: "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(99)"})
	require.NoError(t, err)
	behind := b.cell(sdk.CodeRequest{ContextID: own.ID, Code: "open('/tmp/ran', 'w')", TimeoutSeconds: 0.1})
	assert.True(t, behind.TimedOut)
	exit, err := deaf.Follow(ctx, func(sdk.Event) error { return nil })
	require.NoError(t, err)
	assert.True(t, exit.TimedOut)
	b.sh("! test -e /tmp/ran && ! pgrep -f 'sleep 32[1]'")

	require.NoError(t, b.client.RestartContext(ctx, b.ID, "python"))
	assert.Equal(t, "False", b.value("python", "'x' in dir()"))
	require.NoError(t, b.client.DeleteContext(ctx, b.ID, own.ID))
	for request, code := range map[*sdk.CodeRequest]string{
		{ContextID: own.ID}: sdk.CodeContextNotFound, {ContextID: "../info"}: sdk.CodeContextNotFound, {Code: "\x00"}: sdk.CodeInvalidRequest,
		{Language: "r"}: sdk.CodeInvalidRequest, {Language: "bash", ContextID: "bash"}: sdk.CodeInvalidRequest,
	} {
		_, err := b.client.RunCode(ctx, b.ID, *request)
		requireProblem(t, err, code)
	}
	_, err = b.client.CreateContext(ctx, b.ID, sdk.ContextRequest{User: "root"})
	requireProblem(t, err, sdk.CodePermissionDenied)
}

func TestCellsFromTheCommandLine(t *testing.T) {
	b, bulkhead, images := newBox(t, sdk.SessionRequest{}), cli{}, t.TempDir()
	own := strings.TrimSpace(bulkhead.ok(t, "context", "new", b.ID, "--cwd", "/tmp"))
	fed := bulkhead.command(t, "code", b.ID, "--context", own)
	fed.Stdin = strings.NewReader("\ufeffclass P:\r\n  def _repr_png_(self): return b'picture'\r\nx = 6")
	require.Zero(t, finish(t, fed).status)
	assert.Equal(t, "42\n", bulkhead.run(t, "code", b.ID, "--context", own, "x * 7").stdout)
	bulkhead.ok(t, "code", b.ID, "--context", own, "--images", images, "P()")
	saved := must(filepath.Glob(images + "/*.png"))(t)
	require.Len(t, saved, 1)
	assert.Equal(t, "picture", string(must(os.ReadFile(saved[0]))(t)))
	assert.Contains(t, bulkhead.ok(t, "context", "ls", b.ID), "/tmp")
	bulkhead.ok(t, "context", "restart", b.ID, own)
	lost := bulkhead.run(t, "code", b.ID, "--context", own, "x")
	assert.Equal(t, 1, lost.status)
	assert.Contains(t, lost.stderr, "NameError")
}
