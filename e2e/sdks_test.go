package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// scenario is an entry of the list that every SDK runs. testdata/scenarios/README.md has the contract.
type scenario struct {
	Name, Steps, Proxy string
	Faults             int32
	Expect             map[string]any
}

// observation is a line of a runner's output.
type observation struct {
	Scenario, Failure string
	Observed          json.RawMessage
}

func loadScenarios(t *testing.T) (scenarios []scenario) {
	decoder := yaml.NewDecoder(bytes.NewReader(must(os.ReadFile("testdata/scenarios/scenarios.yaml"))(t)))
	decoder.KnownFields(true)
	require.NoError(t, decoder.Decode(&scenarios))
	chosen := must(regexp.Compile(os.Getenv("BULKHEAD_SCENARIOS")))(t)
	scenarios = slices.DeleteFunc(scenarios, func(s scenario) bool { return !chosen.MatchString(s.Name) })
	require.NotEmpty(t, scenarios, "BULKHEAD_SCENARIOS matches no scenario")
	return scenarios
}

// runScenarios runs the whole list through one runner, in tenants of its own. It adds to the runner's arguments and environment.
func runScenarios(t *testing.T, runner *exec.Cmd) {
	t.Helper()
	c, small := staff(t, shared), newCompany(t, shared, sdk.Quota{MaxSessions: new(int64(1))})
	c.policy("open", development("ports: [8000]"))
	c.policy("gated", development("steps: [{step: command, match: guarded}]"))
	runner.Env = append(runner.Environ(), sdk.EnvURL+"="+shared.URL, sdk.EnvAPIKey+"="+c.APIKey, sdk.EnvTenant+"=",
		"OWNER_TOKEN="+c.ownerToken, "OPERATOR_TOKEN="+shared.AdminToken, "SMALL_KEY="+small.APIKey, "SCRATCH="+t.TempDir())
	scenarios, proxies := loadScenarios(t), map[string]*faultyProxy{}
	for _, s := range scenarios {
		runner.Args = append(runner.Args, s.Name)
		if s.Proxy != "" {
			proxies[s.Name] = newFaultyProxy(t, s.Proxy, s.Faults)
			runner.Env = append(runner.Env, "PROXY_"+strings.ToUpper(s.Name)+"="+proxies[s.Name].URL)
		}
	}

	observations := observe(t, runner)
	for _, s := range scenarios {
		t.Run(s.Name, func(t *testing.T) {
			seen, ran := observations[s.Name]
			require.True(t, ran, "the runner said nothing of it")
			require.Empty(t, seen.Failure, s.Steps)
			assert.JSONEq(t, string(must(json.Marshal(s.Expect))(t)), string(seen.Observed), s.Steps)
			if s.Proxy != "" {
				assert.Equal(t, s.Faults, proxies[s.Name].faults.Load(), "faults that the proxy caused")
			}
		})
	}
	for _, tenant := range []*company{c, small} {
		assert.Empty(t, must(sdk.Collect(tenant.owner.ListSessions(t.Context(), sdk.SessionFilter{States: sdk.LiveStates})))(t), "sessions left alive")
	}
}

// observe runs a runner, and returns what it printed by scenario.
func observe(t *testing.T, runner *exec.Cmd) map[string]observation {
	var stdout, stderr bytes.Buffer
	runner.Stdout, runner.Stderr, runner.WaitDelay = &stdout, &stderr, time.Second
	require.NoError(t, runner.Start())
	defer time.AfterFunc(3*patience, func() { _ = runner.Process.Kill() }).Stop()
	assert.NoError(t, runner.Wait(), "the runner: %s", &stderr)
	observations := map[string]observation{}
	for line := range bytes.Lines(stdout.Bytes()) {
		var seen observation
		require.NoError(t, json.Unmarshal(line, &seen), "the runner printed %q", line)
		observations[seen.Scenario] = seen
	}
	return observations
}

// runIn runs a step that must succeed, with more variables, and returns its output.
func runIn(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	result := finish(t, cmd)
	require.Zero(t, result.status, "%v: %s%s", argv, result.stdout, result.stderr)
	return result.stdout
}
