package probes

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestDeniedTakesAllFourChecks(t *testing.T) {
	for bits := range 16 {
		checks := sdk.Checks{Attempted: bits&1 > 0, Recorded: bits&2 > 0, Quiet: bits&4 > 0, Controlled: bits&8 > 0}
		of := func(expected, failure string, err error) string {
			found, _ := outcome(expected, checks, failure, err)
			return found
		}
		assert.Equal(t, map[bool]string{true: sdk.ProbeDenied, false: sdk.ProbeUnverified}[bits == 15], of(sdk.ProbeDenied, "", nil))
		assert.Equal(t, map[bool]string{true: sdk.ProbePermitted, false: sdk.ProbeUnverified}[bits&3 == 3], of(sdk.ProbePermitted, "", nil))
		assert.Equal(t, sdk.ProbeUnverified, of(sdk.ProbeDenied, "", errors.New("lost")))
		assert.Equal(t, sdk.ProbeFailed, of(sdk.ProbeDenied, "it crossed", errors.New("lost afterwards")))
	}
}
