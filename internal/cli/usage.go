package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const amountHeadings = "\tCPU SECONDS\tGIB SECONDS\tBYTES OUT\tTOKENS IN\tTOKENS OUT"

func (a *app) usageCommand() *cobra.Command {
	var query sdk.UsageQuery
	var csv bool
	cmd := &cobra.Command{
		Use: "usage", Short: "Total up what was used", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if !csv {
				return printTable(a, client.GetUsage(ctx, query), strings.ToUpper(query.By)+amountHeadings, func(u sdk.UsageTotal) []any {
					return []any{u.Key, u.CPUSeconds, u.GiBSeconds, u.BytesOut, u.TokensIn, u.TokensOut}
				})
			}
			if a.json {
				return errors.New("give --csv or --json, but not both")
			}
			return toStdout(client.GetUsageCSV(ctx, query))
		}),
	}
	cmd.Flags().StringVar(&query.By, "by", sdk.ByTask, "task, customer or identity")
	cmd.Flags().Var(moment{&query.Since}, "since", "only hours that begin at or after this date (UTC) or RFC 3339 time, or this long ago")
	cmd.Flags().Var(moment{&query.Until}, "until", "only hours that begin before this")
	cmd.Flags().BoolVar(&csv, "csv", false, "print CSV")

	var cursor string
	feed := &cobra.Command{
		Use: "feed", Short: "Read hourly usage, up to a thousand entries at a time", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return a.showFeed(client.UsageFeed(ctx, cursor))
		}),
	}
	cursorFlag(feed, &cursor)
	cmd.AddCommand(feed)
	return cmd
}

func cursorFlag(cmd *cobra.Command, cursor *string) {
	cmd.Flags().StringVar(cursor, "cursor", "", "go on from an earlier call's next cursor (default the beginning)")
}

func (a *app) showFeed(feed *sdk.UsageFeed, err error) error {
	if err == nil && !a.json {
		err = printRows(feed.Items, "SEQUENCE\tHOUR\tTASK\tCUSTOMER\tIDENTITY"+amountHeadings, func(e sdk.UsageEntry) []any {
			return []any{e.Sequence, e.Start, e.TaskID, e.Customer, e.IdentityID, e.CPUSeconds, e.GiBSeconds, e.BytesOut, e.TokensIn, e.TokensOut}
		})
	}
	if err != nil {
		return err
	}
	return a.print(feed, "next cursor: "+feed.NextCursor)
}
