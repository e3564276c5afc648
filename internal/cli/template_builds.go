package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) buildsCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls [TEMPLATE]", Short: "List the builds of the last 30 days, newest first", Args: cobra.MaximumNArgs(1), ValidArgsFunction: inTurn(a.templateNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListBuilds(ctx, strings.Join(args, "")), "ID\tTEMPLATE\tSTATE\tSTARTED\tFINISHED\tRESULT", func(b sdk.Build) []any {
				return []any{b.ID, b.Template, b.State, b.CreatedAt, b.FinishedAt, cmp.Or(text.Abridge(b.Error, 120), shortDigest(b.Image))}
			})
		}),
	}
	log := &cobra.Command{
		Use: "log BUILD", Short: "Follow a build's log from its start, and fail if the build does", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.buildIDs()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showBuildLog(ctx, client, args[0])
		}),
	}
	show := &cobra.Command{
		Use: "show BUILD", Short: "Show a build", Args: cobra.ExactArgs(1), ValidArgsFunction: a.buildIDs(),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetBuild(ctx, args[0]))
		}),
	}
	cancel := &cobra.Command{
		Use: "cancel BUILD...", Short: "Stop builds", Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.buildIDs(),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.removeEach(ctx, args, client.CancelBuild)
		}),
	}
	return group("builds", "List, follow and cancel builds", list, show, log, cancel)
}

func (a *app) showBuildLog(ctx context.Context, client *sdk.Client, id string) error {
	var log io.Writer = stdout{}
	var kept strings.Builder
	if a.json {
		log = &kept
	} else if term.IsTerminal(int(os.Stdout.Fd())) {
		log = visibleLog{log}
	}
	build, err := followBuild(ctx, client, id, log)
	if build == nil {
		return err
	}
	return cmp.Or(a.print(struct {
		*sdk.Build
		Log string `json:"log"`
	}{build, kept.String()}), err)
}

var unixLines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// visibleLog escapes what a build's steps wrote. A progress bar gets a line for each update, so it overwrites nothing.
type visibleLog struct{ to io.Writer }

func (v visibleLog) Write(p []byte) (int, error) {
	_, err := io.WriteString(v.to, text.VisibleLines(unixLines.Replace(string(p))))
	return len(p), err
}

// followBuild ends the log's last line, so that no error is taken for a part of it.
func followBuild(ctx context.Context, client *sdk.Client, id string, log io.Writer) (*sdk.Build, error) {
	last := lastByte('\n')
	build, err := client.AwaitBuild(ctx, id, io.MultiWriter(log, &last))
	if last != '\n' {
		fmt.Fprintln(log)
	}
	return build, err
}

type lastByte byte

func (b *lastByte) Write(p []byte) (int, error) {
	if len(p) > 0 {
		*b = lastByte(p[len(p)-1])
	}
	return len(p), nil
}
