package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

// TestTheManualsCommandsRun gives each page one shell, for its blocks in order. testdata/manual.sh has what they take for granted.
func TestTheManualsCommandsRun(t *testing.T) {
	// Whatever is not pinned would go to a closed port.
	d := ownDeployment(t, internet.Config+"  proxy: http://"+testbed.FreeAddress()+"\n", "")
	depot, dir := newDepot(t), t.TempDir()
	image := imageOf(t, unprivileged, busybox(t, "sh id"), layerOf("test.sh", "exit 0"))
	depot.push("tools:1", image)
	depot.push("task:17", image)
	depot.push("evals/task:17", image)
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("tools"), image, &saved))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "saved.tar"), saved.Bytes(), 0o600))

	here := strings.NewReplacer("/var/lib/bulkhead/dev", d.DataDir(), "https://bulkhead.example.com", d.URL, "registry.example.com", "registry.test",
		"api.collab.example.com", "api.collab.test")
	pinned := func(text string) string {
		return regexp.MustCompile(`https://[a-z.]*\.(com|org|net|io)\b`).ReplaceAllString(here.Replace(text), "https://other.test")
	}
	scripts, pages := map[string]string{}, []string{}
	for _, e := range examplesIn(t, "sh") {
		if e.run {
			if scripts[e.page] == "" {
				pages = append(pages, e.page)
			}
			scripts[e.page] += pinned(e.text)
		}
	}
	env := append(d.Environ(), "PATH="+filepath.Dir(d.Program)+":"+os.Getenv("PATH"), "HOME="+dir, "SAVED="+filepath.Join(dir, "saved.tar"),
		"REPOSITORY="+must(filepath.Abs(".."))(t), "PYTHONPATH="+must(filepath.Abs("../sdk/python/src"))(t), "PYTHONDONTWRITEBYTECODE=1")
	for _, page := range pages {
		t.Run(page, func(t *testing.T) {
			for _, image := range regexp.MustCompile(`--image (\S+)`).FindAllStringSubmatch(scripts[page], -1) {
				require.True(t, strings.HasPrefix(image[1], "registry.test/"), "a pull ignores the proxy")
			}
			shell := exec.CommandContext(t.Context(), "timeout", "90", "bash", "-c", `. "$REPOSITORY/e2e/testdata/manual.sh"; set -x`+"\n"+scripts[page])
			shell.Dir, shell.Env = t.TempDir(), append(env, "PAGE="+page)
			result := finish(t, shell)
			assert.Zero(t, result.status, result.stderr[max(len(result.stderr)-900, 0):])
		})
	}
	for _, e := range examplesIn(t, "python") {
		python := exec.CommandContext(t.Context(), tool(t, "python"), "-c", pinned(e.text))
		python.Env = env
		result := finish(t, python)
		assert.Regexp(t, `(?s)^v\d+.*no_rule`, result.stdout, result.stderr)
	}
}
