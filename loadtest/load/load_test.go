package load

import (
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestARunIsBounded(t *testing.T) {
	for cause, config := range map[string]Config{
		"rate": {Rate: math.NaN(), Duration: time.Minute, AtOnce: 1}, "duration": {Rate: 1, Duration: 25 * time.Hour, AtOnce: 1},
		"at once": {Rate: 1, Duration: time.Minute}, "policy": {Rate: 1, Duration: time.Minute, AtOnce: 1, Fetch: "https://a.test/"},
	} {
		require.ErrorContains(t, config.Check(), cause)
	}
}

func TestAgentsArriveWhileNoneIsServed(t *testing.T) {
	var creates atomic.Int64
	full := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			if creates.Add(1) == 20 {
				close(full)
			}
			<-full
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte(`{"code":"forbidden","detail":"no"}`))
	}))
	defer server.Close()
	client, err := sdk.New(server.URL, "key")
	require.NoError(t, err)
	report, err := Run(t.Context(), client, Config{Rate: 100, Duration: time.Second, AtOnce: 20})
	require.NoError(t, err)
	require.Greater(t, report.Agents, int64(60))
	require.Equal(t, report.Agents, report.Failures)
}

func TestAReportHasPercentilesAndKeepsErrorsAsText(t *testing.T) {
	rec := newRecorder(time.Minute)
	for seconds := range 100 {
		rec.record(opStart, time.Now().Add(-time.Duration(seconds+1)*time.Minute/2), nil)
	}
	rec.record(opExec, time.Now(), errors.New("<script>"))
	report := rec.report(Config{})
	require.InEpsilon(t, 50*30_000, report.Operations[1].At(50), 0.01)
	require.InEpsilon(t, 99*30_000, report.Operations[1].At(99), 0.01)
	var page strings.Builder
	require.NoError(t, report.WriteHTML(&page))
	require.Contains(t, page.String(), "&lt;script&gt;")
	require.Equal(t, 3, strings.Count(page.String(), "<svg"))
	require.NotRegexp(t, "NaN|Inf|ZgotmplZ", page.String())
}
