package telemetry

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllocationsAreSampledOnlyWhereProfilesAreServed(t *testing.T) {
	before := runtime.MemProfileRate
	t.Cleanup(func() { runtime.MemProfileRate = before })
	for address, sampled := range map[string]bool{"127.0.0.1:0": true, "": false} {
		runtime.MemProfileRate = 512 << 10
		stop, err := ServeProfiles(address)
		require.NoError(t, err)
		stop()
		assert.Equal(t, sampled, runtime.MemProfileRate != 0, "debug_listen: %q", address)
	}
}
