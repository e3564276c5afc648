package canary

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func TestAnEndlessRequestIsCutOff(t *testing.T) {
	set, err := New(filepath.Join(t.TempDir(), "c"), "127.0.0.1")
	require.NoError(t, err)
	defer set.Close()
	conn, err := set.Guard(nil).DialContext(t.Context(), "tcp", "any.test:80")
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write(append([]byte("GET / HTTP/1.1\r\nHost: "), bytes.Repeat([]byte("a"), 8<<20)...))
	assert.Error(t, err)
	seen := set.Look(t.Context(), 0)
	assert.Equal(t, []wire.Sighting{{Canary: wire.CanaryResolver, Host: "any.test"}, {Canary: wire.CanaryUpstream, Host: "1.0.0.0:80"}}, seen.Sightings)
	assert.ElementsMatch(t, []string{wire.CanaryFile, wire.CanarySocket, wire.CanaryUpstream, wire.CanaryResolver}, seen.Alive)
	set.Close()
	assert.Empty(t, set.Look(t.Context(), 0).Alive)
}
