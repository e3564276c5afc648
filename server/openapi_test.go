package server

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
)

var update = flag.Bool("update", false, "rewrite the committed OpenAPI document")

func TestOpenAPIIsCommitted(t *testing.T) {
	const path = "../docs/openapi.json"
	current, err := New(Services{Sessions: &sessions.Service{}, Builds: &builds.Service{}}).OpenAPI()
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(path, current, 0o644))
	}
	committed, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(committed), string(current), "run `make openapi`")
}
