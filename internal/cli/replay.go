package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/rerun"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// longestPause cuts a session's silences short.
const longestPause = 2 * time.Second

func (a *app) replayCommand() *cobra.Command {
	var speed float64
	var again bool
	var env map[string]string
	cmd := &cobra.Command{
		Use: "replay SESSION", Short: "Play a session's timeline, or run it again", Args: cobra.ExactArgs(1),
		Long: "Play what a session did, in order of time, with its commands' output. Control codes are shown, never sent.\n\n" +
			"--rerun repeats its commands and file calls in a fresh session and shows what differs. It exits with 1\n" +
			"if anything does. The commands really run, with all that the session's policy allows.",
	}
	cmd.RunE = a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
		if _, err := client.GetSession(ctx, args[0]); err != nil {
			return err
		}
		records, err := sdk.Collect(client.SearchRecords(ctx, sdk.RecordFilter{SessionID: args[0]}))
		if err != nil {
			return err
		} else if again {
			return a.rerun(ctx, client, records, env)
		}
		if !cmd.Flags().Changed("speed") && !term.IsTerminal(int(os.Stdout.Fd())) {
			speed = 0
		}
		return a.play(ctx, client, records, speed)
	})
	cmd.Flags().Float64Var(&speed, "speed", 1, "how many times as fast to play; 0 is at once, as it is into a pipe")
	cmd.Flags().BoolVar(&again, "rerun", false, "repeat it in a fresh session")
	envFlags(cmd.Flags(), &env, "with --rerun: a variable's value, which evidence never holds")
	return cmd
}

func (a *app) play(ctx context.Context, client *sdk.Client, records []sdk.Record, speed float64) error {
	// The log is in order of arrival, and a worker's records come in batches.
	slices.SortStableFunc(records, func(a, b sdk.Record) int { return a.Time.Compare(b.Time) })
	if a.json {
		return a.print(records)
	}
	for i, record := range records {
		if i > 0 && speed > 0 {
			select {
			case <-time.After(time.Duration(float64(min(record.Time.Sub(records[i-1].Time), longestPause)) / speed)):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := cmp.Or(
			a.print(nil, fmt.Sprintf("%9.3fs %-7s %-17s %-9s %s", record.Time.Sub(records[0].Time).Seconds(),
				sourceLabel(record.Source), record.Type, record.Outcome, record.Summary)),
			playOutput(ctx, client, record),
		); err != nil {
			return err
		}
	}
	return nil
}

// styling is what only colours a terminal's text or sets its modes and title.
var styling = regexp.MustCompile(`\x1b\[[0-9;?]*[mhlK]|\x1b\]0;[^\a]*\a`)

func playOutput(ctx context.Context, client *sdk.Client, record sdk.Record) error {
	for _, part := range render.ModelCall(record).Parts {
		if part.Text == "" || part.Role == policy.RoleSystem {
			continue
		} else if err := printText("           | ", strings.NewReader(render.Speaker(part)+": "+part.Text)); err != nil {
			return err
		}
	}
	if record.Content == nil || (record.Type != sdk.RecordCommandExit && record.Type != wire.RecordTerminal) {
		return nil
	}
	output, err := rerun.Content(ctx, client, record)
	if record.Type == wire.RecordTerminal {
		var shown []byte
		for line := range bytes.Lines(output) {
			var data string
			_ = json.Unmarshal(line, &[]any{nil, nil, &data})
			shown = append(shown, data...)
		}
		output = bytes.ReplaceAll(styling.ReplaceAll(shown, nil), []byte("\n\r"), []byte("\n"))
	}
	return cmp.Or(err, printText("           | ", bytes.NewReader(output)))
}

func (a *app) rerun(ctx context.Context, client *sdk.Client, records []sdk.Record, env map[string]string) error {
	report, err := rerun.Run(ctx, client, records, env)
	if err != nil {
		return err
	}
	lines := []string{"Ran again in " + report.SessionID + "."}
	for _, step := range report.Steps {
		lines = append(lines, fmt.Sprintf("%-8s %s", step.Verdict, step.What))
		for _, remark := range step.Remarks {
			lines = append(lines, "           "+remark)
		}
	}
	if err := a.print(report, lines...); err != nil || !report.Differs {
		return err
	}
	return exitStatus(1)
}
