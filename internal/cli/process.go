package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/shellword"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) processCommand() *cobra.Command {
	var all bool
	list := &cobra.Command{
		Use: "ls SESSION", Short: "List running commands", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			state := sdk.ProcessRunning
			if all {
				state = ""
			}
			return printTable(a, client.ListProcesses(ctx, args[0], state), "ID\tPID\tSTATE\tSTARTED\tCOMMAND", processRow)
		}),
	}
	list.Flags().BoolVarP(&all, "all", "a", false, "include commands that have finished")

	show := &cobra.Command{
		Use: "show SESSION PROCESS", Short: "Show a command, and how it ended", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetProcess(ctx, args[0], args[1]))
		}),
	}

	var offset int64
	attach := &cobra.Command{
		Use: "attach SESSION PROCESS", Short: "Show a command's output until it exits, and exit with its status",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions, Annotations: passesStatusOn,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			stream, err := client.Attach(ctx, args[0], args[1], offset)
			if err != nil {
				return err
			}
			return a.follow(ctx, stream)
		}),
	}
	attach.Flags().Int64Var(&offset, "offset", 0, "skip this many bytes of output")

	result := &cobra.Command{
		Use: "result SESSION PROCESS", Short: "Show a finished command's output, even after its session, and exit with its status",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions, Annotations: passesStatusOn,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showResult(ctx, client, args[0], args[1])
		}),
	}

	var signal string
	kill := &cobra.Command{
		Use: "signal SESSION PROCESS", Aliases: []string{"kill"}, Short: "Signal a command's whole process tree",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return client.Signal(ctx, args[0], args[1], signal)
		}),
	}
	kill.Flags().StringVarP(&signal, "signal", "s", "KILL", "the signal to send")
	return group("process", "List, follow and signal a session's commands", list, show, attach, result, kill)
}

func (a *app) showResult(ctx context.Context, client *sdk.Client, sessionID, processID string) error {
	encoding := sdk.EncodingBase64
	if a.json {
		encoding = ""
	}
	result, err := client.GetResult(ctx, sessionID, processID, encoding)
	if err != nil {
		return err
	} else if a.json {
		return cmp.Or(a.print(result), statusOf(result.Exit))
	}
	_, errOut := io.Copy(stdout{}, base64.NewDecoder(base64.StdEncoding, strings.NewReader(result.Stdout)))
	_, errErr := io.Copy(os.Stderr, base64.NewDecoder(base64.StdEncoding, strings.NewReader(result.Stderr)))
	if result.Truncated {
		note("only the start of the output was kept")
	}
	return cmp.Or(errOut, errErr, statusOf(result.Exit))
}

func processRow(p sdk.Process) []any {
	if p.Exit != nil {
		p.State = fmt.Sprintf("%s: %d", p.State, p.Exit.ExitCode)
	}
	return []any{p.ID, p.PID, p.State, p.StartedAt, fmt.Sprintf("%.100s", cmp.Or(p.Command, shellword.Quote(p.Argv...), "(shell)"))}
}
