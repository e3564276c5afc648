package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) findingCommand() *cobra.Command {
	var filter sdk.FindingFilter
	var all bool
	list := &cobra.Command{
		Use: "ls", Short: "List open findings, newest first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if !all {
				filter.State = "open"
			}
			return printTable(a, client.ListFindings(ctx, filter), "ID\tRAISED\tSEVERITY\tATT&CK\tSESSION\tHITS\tRECORD\tACKNOWLEDGED\tTITLE", func(f sdk.Finding) []any {
				return []any{f.ID, f.CreatedAt, f.Severity, f.Technique, f.SessionID, f.Count, f.FirstIndex, f.AcknowledgedAt, drill(f.Drill) + f.Title}
			})
		}),
	}
	scopeFlags(list, &filter.SessionID, &filter.TaskID)
	list.Flags().StringVar(&filter.Severity, "severity", "", "only low, medium or high")
	list.Flags().BoolVarP(&all, "all", "a", false, "acknowledged ones and drills too")
	acknowledge := &cobra.Command{
		Use: "ack FINDING [NOTE]", Short: "Acknowledge a finding", Args: cobra.RangeArgs(1, 2),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.AcknowledgeFinding(ctx, args[0], strings.Join(args[1:], "")))
		}),
	}
	return group("finding", "List and acknowledge what the detections saw", list, acknowledge)
}

func drill(is bool) string { return map[bool]string{true: "(drill) "}[is] }
