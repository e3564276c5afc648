package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// pythonUser is a directory outside the checkout, with a virtual environment that has the SDK's wheel.
type pythonUser struct{ dir, source string }

func installPythonSDK(t *testing.T) pythonUser {
	u := pythonUser{dir: t.TempDir(), source: must(filepath.Abs("../sdk/python"))(t)}
	tools := must(filepath.EvalSymlinks("../bin/tools/python"))(t)
	succeed(t, exec.CommandContext(t.Context(), tools, "-m", "venv", "--system-site-packages", "--without-pip", filepath.Join(u.dir, "venv")))
	// As for a release, the wheel is built from the source distribution.
	build := u.command(t, "-c", "import sys, flit_core.buildapi as backend; print(backend.build_sdist(sys.argv[1]))", u.dir)
	build.Dir = u.source
	sdist := filepath.Join(u.dir, succeed(t, build))
	succeed(t, u.command(t, "-m", "pip", "--isolated", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", sdist))
	require.NoError(t, os.CopyFS(filepath.Join(u.dir, "tests"), os.DirFS(filepath.Join(u.source, "tests"))))
	return u
}

func (u pythonUser) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), filepath.Join(u.dir, "venv/bin/python"), args...)
	cmd.Dir = u.dir
	cmd.Env = []string{"HOME=" + u.dir, "PYTHONUTF8=1", sdk.EnvURL + "=" + shared.URL, sdk.EnvAPIKey + "=" + shared.APIKey}
	return cmd
}

// blocking derives a test's blocking twin, as the SDK's own is derived.
func (u pythonUser) blocking(t *testing.T, name, twin string) string {
	twin = filepath.Join(u.dir, "tests", twin)
	derive := u.command(t, "-B", "-c", "import sys, generate.blocking as b; print(b.derive(open(sys.argv[1]).read()))", "tests/"+name)
	derive.Dir = u.source
	require.NoError(t, os.WriteFile(twin, []byte(succeed(t, derive)), 0o600))
	return twin
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := finish(t, cmd)
	require.Zero(t, result.status, "%v:\n%s%s", cmd.Args, result.stdout, result.stderr)
	return strings.TrimSpace(result.stdout)
}

func TestPythonSDK(t *testing.T) {
	user := installPythonSDK(t)

	t.Run("the manual's programs", func(t *testing.T) {
		manual := must(os.ReadFile(filepath.Join(user.source, "README.md")))(t)
		programs := regexp.MustCompile("(?s)```python\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
		var printed []string
		for _, program := range programs {
			printed = append(printed, succeed(t, user.command(t, "-c", program[1])))
		}
		require.Equal(t, []string{"42", "1\n2\n3", "running {'team': 'docs'}"}, printed)
		assert.LessOrEqual(t, strings.Count(programs[0][1], "\n"), 5)
	})

	t.Run("async", func(t *testing.T) { runScenarios(t, user.command(t, "tests/runner.py")) })

	t.Run("sync", func(t *testing.T) {
		runScenarios(t, user.command(t, user.blocking(t, "runner.py", "blocking_runner.py")))
	})

	t.Run("its own tests", func(t *testing.T) {
		c := staff(t, shared)
		tests := user.command(t, "-m", "pytest", "-q", "--tb=short", "--assert=plain", "--basetemp", filepath.Join(user.dir, "scratch"), "tests")
		tests.Env = append(tests.Env, sdk.EnvAPIKey+"="+c.APIKey, "OWNER_TOKEN="+c.ownerToken)
		t.Log(succeed(t, tests))
	})
}
