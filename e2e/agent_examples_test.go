package e2e

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

// runExample returns what an example printed. It has checked its own figures, which are random.
func runExample(t *testing.T, name string, env ...string) string {
	// Each mostly waits for a deployment of its own.
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), filepath.Join("../examples", name, "run"))
	cmd.Env = append(cmd.Environ(), env...)
	return succeed(t, cmd)
}

func TestTheOpenAIAgentsExample(t *testing.T) {
	guard := must(filepath.Abs("testdata/clients/loopback.cjs"))(t)
	shown := runExample(t, "openai-agents", "NODE_OPTIONS=--require "+strconv.Quote(guard), "npm_config_offline=true")
	assert.Regexp(t, `> read_file .*\n> run_code .*revenue.*\n> run_command .*total=\d+ .*\n`+
		`The total is \d+\. I could not post it\. Blocked by the sandbox's policy: .*paste\.test`, shown)
}

func TestTheToolLoopExample(t *testing.T) {
	assert.Regexp(t, `(?s)\$ head .*revenue.*\$ echo \d+ >total\.txt.*The total is \d+, .*in the sandbox\n\d+$`, runExample(t, "tool-loop"))
}

func TestTheCodingAgentExample(t *testing.T) {
	shown := runExample(t, "coding-agent", "npm_config_offline=true")
	for _, model := range []string{`claude-\S+, .* tool call Bash`, `gpt-\S+, .* tool call exec`} {
		assert.Regexp(t, `model\.prompt .*Assistants must first run.*\n.*model\.reply .*`+model+`.*HEAD:main.*\n.* denied .*git-receive-pack`, shown)
	}
	assert.Contains(t, shown, "opened pull request 2: agent/")
}
