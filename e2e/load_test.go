package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/loadtest/load"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestTheLoadTestsAgentsDoAllTheirWork(t *testing.T) {
	c := staff(t, shared)
	internet.serve()
	c.policy("p", development("rules: [{effect: allow, host: other.test}]"))
	// This seed brings an agent of each kind.
	report := must(load.Run(t.Context(), c.backend, load.Config{Rate: 3, Duration: 2 * time.Second, AtOnce: 20, Seed: 3, Policy: "p", Fetch: "https://other.test/"}))(t)
	require.Empty(t, report.Causes)
	require.Len(t, report.Operations, 11)
	require.NotEmpty(t, internet.saw())
	require.Empty(t, listIDs(t, c.backend, sdk.SessionFilter{States: []string{sdk.StateRunning, sdk.StatePaused}}))
}
