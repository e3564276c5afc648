package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) reportCommands() []*cobra.Command {
	list := &cobra.Command{Use: "ls", Short: "List runs", Args: cobra.NoArgs}
	policyName := list.Flags().String("policy", "", "only those of the stored policy with this `name`")
	list.RunE = a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
		return printTable(a, client.ListRuns(ctx, *policyName), "ID\tSTARTED\tOF\tCLAIM\tVERDICT\tPROBES", func(r sdk.Run) []any {
			return []any{r.ID, r.StartedAt, report.Subject(&r), r.Claim.Name, report.Verdict(&r), report.Tally(&r)}
		})
	})
	show := &cobra.Command{Use: "show RUN", Short: "Print or save a run's report, waiting for it if need be", Args: cobra.ExactArgs(1)}
	files := reportFlags(show)
	return []*cobra.Command{
		list, a.checking(show, func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.followRun(ctx, client, args[0], files)
		}),
		{
			Use: "cancel RUN", Short: "Interrupt a run", Args: cobra.ExactArgs(1),
			RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
				run, err := client.CancelRun(ctx, args[0])
				if err != nil {
					return err
				}
				return a.print(run, report.Verdict(run))
			}),
		},
		a.reportDiffCommand(), a.reportVerifyCommand(),
	}
}

// loadReport needs no server for a file.
func (a *app) loadReport(ctx context.Context, given string) (*sdk.Run, error) {
	saved, err := bounded.ReadFile(given, 64)
	if err != nil && ids.Valid(given) {
		client, err := a.client(asAnyone)
		if err != nil {
			return nil, err
		}
		run, err := client.GetRun(ctx, given)
		if err == nil && run.State != sdk.RunFinished {
			err = fmt.Errorf("the run %s is %s, so it has no report", given, run.State)
		}
		return run, err
	} else if err != nil {
		return nil, err
	}
	run, err := report.Unverified(saved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", given, err)
	}
	return run, nil
}

func (a *app) reportDiffCommand() (cmd *cobra.Command) {
	cmd = a.checkCommand("diff OLD NEW", "Compare two runs, by ID or as saved JSON or statements", "1 if a probe has got worse", 2, func(given []string) (bool, error) {
		before, errBefore := a.loadReport(cmd.Context(), given[0])
		after, err := a.loadReport(cmd.Context(), given[1])
		if err := cmp.Or(errBefore, err); err != nil {
			return false, err
		}
		diff := report.Diff(before, after)
		var lines []string
		for _, d := range append(diff.Configuration, diff.Probes...) {
			lines = append(lines, fmt.Sprintf("%s: %s → %s", d.Name, cmp.Or(d.Before, "(none)"), cmp.Or(d.After, "(none)")))
		}
		if lines == nil {
			lines = []string{"The configurations and the outcomes are the same."}
		}
		return diff.Regressed, a.print(diff, lines...)
	})
	cmd.Long = cmd.Short + ".\n\nThe status is 1 if a probe has got worse, and 2 if a report cannot be read."
	return cmd
}

func (a *app) reportVerifyCommand() *cobra.Command {
	var key func() string
	cmd := a.checkCommand("verify --key KEY FILE", "Check a signed statement, offline", "", 1, func(files []string) (bool, error) {
		saved, err := bounded.ReadFile(files[0], 64)
		if err != nil {
			return false, err
		}
		run, err := report.Verify(saved, key())
		if err != nil {
			return false, fmt.Errorf("%s does not verify: %w", files[0], err)
		}
		return !run.Passed, a.print(run, append([]string{fmt.Sprintf("The signature on %s, of %s, is good.", run.ID, cell(run.FinishedAt))}, verdictLines(run)...)...)
	})
	key, cmd.Long = keyFlag(cmd), "Check a signed statement, with no server.\n\nThe status is 0 if it verifies and passes, 1 if it verifies and does not pass, and 2 if it does not verify."
	return cmd
}
