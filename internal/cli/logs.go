package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func filterFlags(flags *pflag.FlagSet, filter *sdk.RecordFilter) {
	flags.StringVar(&filter.TaskID, "task", "", "only this task's")
	flags.StringSliceVar(&filter.Types, "type", nil, "only this type, or family such as process (repeatable)")
	flags.StringVar(&filter.Source, "source", "", "control, gateway, kernel, guest or client")
	flags.StringVar(&filter.Outcome, "outcome", "", "allowed, denied, succeeded, failed or unknown")
	flags.StringVar(&filter.ActorID, "actor", "", "only what the person or service account with this ID did")
	flags.Var(moment{&filter.Since}, "since", "at or after this date (UTC) or RFC 3339 time, or this long ago")
	flags.Var(moment{&filter.Until}, "until", "before this")
	flags.StringVar(&filter.Destination, "destination", "", "only about this host or address")
	flags.StringVar(&filter.Secret, "secret", "", "only uses of the secret with this name")
	flags.StringVar(&filter.Image, "image", "", "only sessions that ran the image with this digest")
	flags.StringVar(&filter.Policy, "policy", "", "only under this policy revision, as NAME@REVISION")
	flags.StringVar(&filter.Text, "text", "", "only records that hold this text, in any case")
}

func (a *app) logsCommand() *cobra.Command {
	var filter sdk.RecordFilter
	var follow bool
	var tail int
	var cursor, format string
	cmd := &cobra.Command{
		Use: "logs [SESSION]", Short: "Search or follow the evidence", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeSessions,
		Long: "Show the records of a session, or of the whole tenant, oldest first. With --json, each is one line.\n" +
			"Following a session stops at its seal.",
		Example: "  bulkhead logs -f SESSION\n  bulkhead logs --outcome denied --since 1h\n  bulkhead logs --format ocsf > events.jsonl",
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if len(args) > 0 {
				// A mistyped ID must not look like a session that did nothing.
				if _, err := client.GetSession(ctx, args[0]); sdk.HasCode(err, sdk.CodeNotFound) {
					return err
				}
				filter.SessionID = args[0]
			}
			if format != "" {
				return toStdout(client.ExportRecords(ctx, filter, format))
			} else if cursor != "" && !follow {
				return errors.New("--cursor goes with --follow")
			}
			return a.showLogs(ctx, client, filter, tail, follow, cursor)
		}),
	}
	filterFlags(cmd.Flags(), &filter)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with new records as they come")
	cmd.Flags().IntVarP(&tail, "tail", "n", -1, "begin with only this many of the latest")
	cmd.Flags().StringVar(&cursor, "cursor", "", "follow from after the record with this index")
	cmd.Flags().StringVar(&format, "format", "", "print as ocsf (JSON Lines) or csv")
	for _, pair := range [][2]string{{"format", "follow"}, {"format", "tail"}, {"format", "cursor"}, {"cursor", "tail"}} {
		cmd.MarkFlagsMutuallyExclusive(pair[0], pair[1])
	}
	return cmd
}

func toStdout(body io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	defer body.Close()
	return stream.Copy(stdout{}, body)
}

func (a *app) showLogs(ctx context.Context, client *sdk.Client, filter sdk.RecordFilter, tail int, follow bool, cursor string) error {
	records := client.SearchRecords(ctx, filter)
	if tail >= 0 {
		latest, before, err := latestRecords(ctx, client, filter, tail)
		if err != nil {
			return err
		}
		cursor, records = before, func(yield func(sdk.Record, error) bool) {
			for i := len(latest) - 1; i >= 0 && yield(latest[i], nil); {
				i--
			}
		}
	}
	if follow {
		records = client.FollowRecords(ctx, filter, cursor)
	}
	for record, err := range records {
		if err == nil {
			err = a.printRecord(record, filter.SessionID == "")
		}
		if err != nil || (follow && filter.SessionID != "" && record.Type == sdk.RecordSessionSeal) {
			return err
		}
	}
	return nil
}

// latestRecords returns them newest first, and the cursor that comes before them.
func latestRecords(ctx context.Context, client *sdk.Client, filter sdk.RecordFilter, count int) (latest []sdk.Record, before string, _ error) {
	filter.Newest = true
	for record, err := range client.SearchRecords(ctx, filter) {
		if err != nil || len(latest) == count {
			return latest, record.Cursor(), err
		}
		latest = append(latest, record)
	}
	return latest, "", nil
}

// sourceLabel says so where a record is only someone's word.
func sourceLabel(source string) string {
	return cmp.Or(map[string]string{sdk.SourceClient: "self-reported"}[source], source)
}

func (a *app) printRecord(record sdk.Record, withSession bool) error {
	if a.json {
		return json.NewEncoder(jsonOut).Encode(record)
	}
	line := fmt.Sprintf("%6d %s ", record.Index, record.Time.Local().Format("2006-01-02 15:04:05.000"))
	if withSession {
		line += fmt.Sprintf("%-28s ", cmp.Or(record.SessionID, "-"))
	}
	line += fmt.Sprintf("%-7s %-17s %-9s ", sourceLabel(record.Source), record.Type, record.Outcome)
	if record.Actor != nil {
		line += "(" + cmp.Or(record.Actor.Name, record.Actor.ID) + ") "
	}
	return a.print(nil, strings.TrimRight(line+record.Summary, " "))
}
