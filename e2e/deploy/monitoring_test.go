package deploy

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	_ "github.com/bulkhead-sandbox/bulkhead/internal/daemon" // registers every counter
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
)

var alertsPath = inRepository("deploy/monitoring/alerts.yaml")

type rule struct {
	Alert  string `yaml:"alert,omitempty"`
	Record string `yaml:"record,omitempty"`
	Expr   string
}

func alerts(t *testing.T) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	require.NoError(t, yaml.Unmarshal([]byte(read(t, alertsPath)), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	require.NotEmpty(t, all)
	return all
}

// panelQueries returns the dashboard's queries as recording rules.
func panelQueries(t *testing.T) (all []rule) {
	var dashboard struct{ Panels []struct{ Targets []rule } }
	require.NoError(t, json.Unmarshal([]byte(read(t, inRepository("deploy/monitoring/dashboard.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, rule{Record: "panel", Expr: strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	require.NotEmpty(t, all)
	return all
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	cases := inRepository("deploy/monitoring/alerts_test.yaml")
	run(t, tool("promtool"), "check", "rules", alertsPath)
	run(t, tool("promtool"), "test", "rules", cases)
	for _, alert := range alerts(t) {
		assert.Contains(t, read(t, cases), "- alertname: "+alert.Alert+"\n", "no test makes it fire")
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	rules, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": panelQueries(t)}}})
	require.NoError(t, err)
	run(t, tool("promtool"), "check", "rules", "--lint=none", write(t, filepath.Join(t.TempDir(), "rules.yaml"), string(rules)))
}

// failureCounters have no series until something fails. These are their labels.
var failureCounters = map[string][]string{"bulkhead_job_failures_total": {"task"}, "bulkhead_peer_failures_total": nil}

// checkMetricsAreServed looks in a server's and a worker's metrics for every name and label that a query uses.
func checkMetricsAreServed(t *testing.T, scraped string) {
	selector, grouping, matcher := regexp.MustCompile(`\b((?:bulkhead|process|go)_\w+)(\{[^}]*\})?`), regexp.MustCompile(`by \(([^)]*)\)`), regexp.MustCompile(`(\w+)[=!]~?=?"`)
	for _, query := range append(alerts(t), panelQueries(t)...) {
		var grouped []string
		for _, by := range grouping.FindAllStringSubmatch(query.Expr, -1) {
			grouped = append(grouped, strings.Split(by[1], ", ")...)
		}
		for _, used := range selector.FindAllStringSubmatch(query.Expr, -1) {
			name, labels := used[1], slices.Clone(grouped)
			for _, match := range matcher.FindAllStringSubmatch(used[2], -1) {
				labels = append(labels, match[1])
			}
			labels = slices.DeleteFunc(labels, func(label string) bool { return label == "job" }) // Prometheus adds it
			if known, rare := failureCounters[name]; rare {
				assert.Subset(t, known, labels, query.Expr)
				assert.Error(t, telemetry.Registry.Register(prometheus.NewCounter(prometheus.CounterOpts{Name: name})), "%s is not registered", name)
				continue
			}
			series := regexp.MustCompile(`(?m)^` + name + `[{ ].*`).FindString(scraped)
			assert.NotEmpty(t, series, "%s is not served", name)
			for _, label := range labels {
				assert.Regexp(t, `[{,]`+label+`="`, series, query.Expr)
			}
		}
	}
}
