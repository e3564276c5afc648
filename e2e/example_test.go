package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheCollaborationExample(t *testing.T) {
	result := finish(t, exec.CommandContext(t.Context(), "../examples/collaboration/run"))
	require.Zero(t, result.status, result.stdout+result.stderr)
	_, log, _ := strings.Cut(result.stdout, "All that the mock API ever saw\n")
	assert.Equal(t, `GET api.collab.test/v1/documents/q3 real_token=true ""
PUT api.collab.test/v1/drafts/q3 real_token=true "Q3 revenue grew by 12%."
POST api.collab.test/v1/uploads real_token=true "Q3 revenue grew by 12%."
`, log)
}
