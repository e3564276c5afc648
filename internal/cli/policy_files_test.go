package cli

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runPolicyFiles returns the status, and both streams together.
func runPolicyFiles(t *testing.T, asJSON bool, args ...string) (int, string) {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	defer func(out, errs *os.File) { os.Stdout, os.Stderr = out, errs }(os.Stdout, os.Stderr)
	os.Stdout, os.Stderr = output, output

	cmd := group("policy", "", (&app{json: asJSON}).policyFileCommands()...)
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(args)
	err = cmd.Execute()
	status, isStatus := errors.AsType[exitStatus](err)
	require.True(t, isStatus || err == nil, err)
	printed, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	return int(status), string(printed)
}

func TestPolicyFileCommands(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../examples/policies")))
	t.Chdir(dir)
	for name, body := range map[string]string{
		"none.yaml": "", "open.yaml": "rules: [{preset: public-internet}]", "typos.yaml": "rule: []\ngate: []",
		"escape.yaml": `rules: [{effect: allow, host: a.test, when: "task.id == '\e[2J'"}]`,
	} {
		require.NoError(t, os.WriteFile(name, []byte("version: 1\ntier: development\n"+body), 0o600))
	}
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"lint support.yaml", 0, "pay.test over https"},
		{"lint build.yaml", 0, "build.yaml:4: advice: "},
		{"lint --limit ceiling.limit.yaml", 0, "no-paste-sites"},
		{"lint escape.yaml", 0, `\x1b[2J`},
		{"lint open.yaml", 1, "open.yaml:3: risky: "},
		{"lint typos.yaml", 2, "did you mean \"rules\"?\ntypos.yaml:4: "},
		{"lint missing.yaml", 2, "no such file"},
		{"lint .", 2, "is a directory"},
		{"lint", 2, "--help"},
		{"lint --nope none.yaml", 2, "unknown flag"},
		{"test support.yaml support.tests.yaml", 0, "9 passed, 0 failed"},
		{"test none.yaml support.tests.yaml", 1, "support.tests.yaml:3: GET https://api.collab.test/v1/documents/42: expected allow, got deny"},
		{"test support.yaml none.yaml", 2, "none.yaml:1: "},
		{"diff none.yaml none.yaml", 0, "the same"},
		{"diff open.yaml none.yaml", 0, "does not widen"},
		{"diff none.yaml open.yaml", 1, `widens  rule "public-internet" is added`},
		{"diff none.yaml typos.yaml", 2, "typos.yaml:3: "},
		{"presets", 0, "git-read"},
		{"schema", 0, "json-schema.org"},
	} {
		status, printed := runPolicyFiles(t, false, strings.Fields(c.args)...)
		assert.Equal(t, c.status, status, c.args)
		assert.Contains(t, printed, c.want, c.args)
		assert.NotContains(t, printed, "\x1b", c.args)

		status, printed = runPolicyFiles(t, true, strings.Fields(c.args)...)
		assert.Equal(t, c.status, status, c.args)
		assert.True(t, json.Valid([]byte(printed)), "%s: %s", c.args, printed)
	}
}
