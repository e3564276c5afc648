package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// trafficCommands work on recorded requests.
func (a *app) trafficCommands() []*cobra.Command {
	var traffic sdk.Traffic
	backtest := &cobra.Command{
		Use: "backtest FILE", Short: "Say what a policy would have changed for recorded requests", Args: cobra.ExactArgs(1),
		RunE: a.withDocument(asAnyone, func(ctx context.Context, client *sdk.Client, _ []string, source []byte) error {
			return a.showBacktest(client.Backtest(ctx, sdk.BacktestRequest{Traffic: traffic, Document: string(source)}))
		}),
	}
	learn := &cobra.Command{
		Use: "learn [SESSION]", Short: "Draft a least-privilege policy from recorded requests", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if traffic.SessionID = cmp.Or(strings.Join(args, ""), traffic.SessionID); traffic == (sdk.Traffic{}) {
				return errors.New("name a session, or give --task, --policy or --since")
			}
			draft, err := client.Learn(ctx, traffic)
			if err != nil {
				return err
			}
			noteTruncated(draft.Truncated)
			return a.printDocument(draft, draft.Document)
		}),
	}
	for _, cmd := range []*cobra.Command{backtest, learn} {
		scopeFlags(cmd, &traffic.SessionID, &traffic.TaskID)
		cmd.Flags().StringVar(&traffic.Policy, "policy", "", "only requests under this policy, as NAME or NAME@REVISION")
		cmd.Flags().Var(moment{&traffic.Since}, "since", "only requests since this date, time or age")
	}
	return []*cobra.Command{backtest, learn, a.explainCommand()}
}

func noteTruncated(truncated bool) {
	if truncated {
		note("there were too many requests, so only the latest were used")
	}
}

func (a *app) showBacktest(result *sdk.Backtest, err error) error {
	if err == nil && !a.json && len(result.Changes) > 0 {
		err = printRows(result.Changes, "CHANGE\tCOUNT\tRECORD\tREQUEST\tREASON", func(c sdk.BacktestChange) []any {
			return []any{c.Change, c.Count, c.Index, c.Request, c.Reason}
		})
	}
	if err != nil {
		return err
	}
	noteTruncated(result.Truncated)
	var counts []string
	for _, change := range slices.Sorted(maps.Keys(result.Counts)) {
		counts = append(counts, fmt.Sprintf("%d %s", result.Counts[change], change))
	}
	return a.print(result, cmp.Or(strings.Join(counts, ", "), "No request was recorded."))
}

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain INDEX", Short: "Say why a recorded request was decided as it was", Args: cobra.ExactArgs(1),
		RunE: a.withIndex(func(ctx context.Context, client *sdk.Client, index int64) error {
			e, err := client.Explain(ctx, index)
			if err != nil {
				return err
			}
			lines := []string{e.Request, fmt.Sprintf("%s, at the %s level: %s", e.Verdict.Effect, e.Verdict.Level, e.Verdict.Reason), ""}
			for _, step := range e.Steps {
				lines = append(lines, fmt.Sprintf("  %s: %-7s %s %s: %s", step.Layer, step.Outcome, step.Effect, step.Rule, step.Detail))
			}
			return a.print(e, append(lines, remedies(e.Verdict, true)...)...)
		}),
	}
}

// remedies say what would allow a request that no rule does.
func remedies(verdict sdk.Verdict, withRule bool) (lines []string) {
	if verdict.Allow != "" {
		lines = append(lines, "  to allow it: --allow "+verdict.Allow)
	}
	if verdict.Suggested != "" && (withRule || lines == nil) {
		lines = append(lines, "  the rule that would allow it: "+verdict.Suggested)
	}
	return lines
}

// noteDenials tells what the gateway refused, which a program's own error seldom does.
// A credential that may not read evidence gets nothing.
func noteDenials(ctx context.Context, client *sdk.Client, sessionID string, withRule bool) {
	const most = 5
	seen, looked := map[string]bool{}, 0
	for record, err := range client.SearchRecords(ctx, sdk.RecordFilter{SessionID: sessionID, Source: sdk.SourceGateway, Outcome: sdk.OutcomeDenied}) {
		if looked++; err != nil {
			return
		} else if len(seen) == most || looked > 1000 {
			note("more was denied; see `bulkhead logs %s --outcome denied`", sessionID)
			return
		}
		verdict := render.Detail[render.Decided](record).Verdict()
		if kind := record.Destination + verdict.Code + verdict.Rule + verdict.Allow; !seen[kind] && record.Type != wire.RecordSecret {
			seen[kind] = true
			note("denied: %s", record.Summary)
			for _, line := range remedies(verdict, withRule) {
				note("%s", line)
			}
		}
	}
}
