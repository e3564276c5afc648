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

// installTypeScriptSDK packs the SDK, and returns a new project that has installed it with no registry.
func installTypeScriptSDK(t *testing.T, source string) string {
	// Packing builds, which as root would leave files in the checkout that its owner cannot remove.
	build, project := t.TempDir(), t.TempDir()
	runIn(t, source, nil, "cp", "-r", "package.json", "tsconfig.json", "README.md", "LICENSE", "src", build)
	require.NoError(t, os.Symlink(filepath.Join(source, "node_modules"), filepath.Join(build, "node_modules")))
	offline := []string{"npm_config_offline=true", "npm_config_cache=" + t.TempDir(), "npm_config_update_notifier=false", "npm_config_audit=false"}
	runIn(t, build, offline, "npm", "pack", "--pack-destination", project, ".", "./node_modules/ws")

	require.NoError(t, os.WriteFile(filepath.Join(project, "package.json"), []byte(`{"private": true, "type": "module"}`), 0o644))
	runIn(t, project, offline, append([]string{"npm", "install"}, must(filepath.Glob(filepath.Join(project, "*.tgz")))(t)...)...)
	return project
}

func TestTypeScriptSDK(t *testing.T) {
	source := must(filepath.Abs("../sdk/typescript"))(t)
	project := installTypeScriptSDK(t, source)

	t.Run("the manual's first program", func(t *testing.T) {
		manual := must(os.ReadFile(filepath.Join(project, "node_modules/bulkhead-sandbox/README.md")))(t)
		block := regexp.MustCompile("(?s)```js\n(.*?)```").FindSubmatch(manual)
		require.NotNil(t, block)
		assert.LessOrEqual(t, strings.Count(string(block[1]), "\n"), 5)
		require.NoError(t, os.WriteFile(filepath.Join(project, "first.js"), block[1], 0o644))
		assert.Equal(t, "42\n", runIn(t, project, []string{sdk.EnvURL + "=" + shared.URL, sdk.EnvAPIKey + "=" + shared.APIKey}, "node", "first.js"))
	})

	t.Run("what a sound server never does", func(t *testing.T) {
		require.NoError(t, os.CopyFS(filepath.Join(project, "test"), os.DirFS(filepath.Join(source, "test"))))
		tests := must(filepath.Glob(filepath.Join(project, "test", "*.test.js")))(t)
		require.NotEmpty(t, tests)
		runIn(t, project, nil, append([]string{"node", "--test"}, tests...)...)
	})

	t.Run("scenarios", func(t *testing.T) {
		// Compiling the runner checks the installed types, with no others than Node's at hand.
		require.NoError(t, os.CopyFS(project, os.DirFS("testdata/scenarios/typescript")))
		tools := filepath.Join(source, "node_modules")
		runIn(t, project, nil, filepath.Join(tools, ".bin/tsc"), "--strict", "--target", "es2022", "--lib", "es2022,esnext.disposable",
			"--module", "nodenext", "--skipDefaultLibCheck", "--typeRoots", filepath.Join(tools, "@types"), "--types", "node", "runner.ts")
		runScenarios(t, exec.CommandContext(t.Context(), "node", filepath.Join(project, "runner.js")))
	})
}
