package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/internal/replace"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) evidenceCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show INDEX", Short: "Show one record in full", Args: cobra.ExactArgs(1),
		RunE: a.withIndex(func(ctx context.Context, client *sdk.Client, index int64) error {
			return a.show(client.GetRecord(ctx, index))
		}),
	}
	var output string
	content := &cobra.Command{
		Use: "content INDEX", Short: "Fetch a record's content, such as a command's output", Args: cobra.ExactArgs(1),
		RunE: a.withIndex(func(ctx context.Context, client *sdk.Client, index int64) error {
			return saveTo(output)(client.GetRecordContent(ctx, index))
		}),
	}
	recording := &cobra.Command{
		Use: "recording SESSION PROCESS", Short: "Fetch a terminal's recording as asciicast", Args: cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return saveTo(output)(client.GetRecording(ctx, args[0], args[1]))
		}),
	}
	outputFlag(content, &output)
	outputFlag(recording, &output)
	return group("evidence", "Export, verify and keep the signed log", a.exportCommand(), a.verifyCommand(), a.signingKeyCommand(),
		a.checkpointCommand(), a.witnessCommand(), a.proveCommand(), show, content, recording, a.reportCommand(), a.retentionCommand(), a.holdCommand())
}

func (a *app) withIndex(act func(context.Context, *sdk.Client, int64) error) func(*cobra.Command, []string) error {
	return a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
		index, err := strconv.ParseUint(args[0], 10, 63)
		if err != nil {
			return fmt.Errorf("%q is not a record's index, the first column of `bulkhead logs`", args[0])
		}
		return act(ctx, client, int64(index))
	})
}

func outputFlag(cmd *cobra.Command, output *string) {
	cmd.Flags().StringVarP(output, "output", "o", "-", "the `file` to write, or - for standard output")
}

// saveTo returns the function that writes a download, whole or not at all. On a
// terminal it is escaped, since a workload may have written it.
func saveTo(path string) func(io.ReadCloser, error) error {
	return func(body io.ReadCloser, err error) error {
		if err != nil {
			return err
		}
		defer body.Close()
		if path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
			return printText("", body)
		} else if path == "-" {
			return stream.Copy(stdout{}, body)
		}
		// What is not a plain file, such as /dev/null, must not be replaced with one.
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
			if err != nil {
				return err
			}
			return cmp.Or(stream.Copy(file, body), file.Close())
		}
		dir, err := os.OpenRoot(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer dir.Close()
		return replace.File(dir, filepath.Base(path), 0o600, body)
	}
}

// printText shows a workload's text line by line, with nothing for a terminal to act on.
func printText(prefix string, source io.Reader) error {
	for lines := bufio.NewReaderSize(source, 64<<10); ; {
		line, _, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_, err = fmt.Fprintln(stdout{}, prefix+visible(strings.ReplaceAll(string(line), "\t", "    ")))
		}
		if err != nil {
			return err
		}
	}
}

func (a *app) reportCommand() *cobra.Command {
	var event sdk.Reported
	var data string
	cmd := &cobra.Command{
		Use: "report SESSION prompt|tool_call|output|refusal [TEXT]", Short: "Append a self-reported step to a session's evidence", Args: cobra.RangeArgs(2, 3),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if data != "" && !json.Valid([]byte(data)) {
				return errors.New("--data is not JSON")
			}
			event.Type, event.Text, event.Data = args[1], strings.Join(args[2:], ""), json.RawMessage(data)
			return client.ReportEvents(ctx, args[0], event)
		}),
	}
	cmd.Flags().StringVar(&event.Name, "name", "", "the tool or model")
	cmd.Flags().StringVar(&data, "data", "", "any JSON")
	return cmd
}

func (a *app) retentionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retention [DURATION|default]", Short: "Show or set how long payloads are kept", Args: cobra.MaximumNArgs(1),
		Example: "  bulkhead evidence retention 365d",
	}
	act := func(ctx context.Context, client *sdk.Client, args []string) error {
		if len(args) == 0 {
			return a.show(client.GetRetention(ctx))
		}
		var wanted int64
		if err := (seconds{&wanted}).Set(args[0]); err != nil && args[0] != "default" {
			return fmt.Errorf("%q: %w", args[0], err)
		}
		return a.show(client.SetRetention(ctx, time.Duration(wanted)*time.Second))
	}
	cmd.RunE = a.withPerson(act)
	return cmd
}

// scopeFlags refuses an empty ID, which an unset variable would otherwise turn into the whole tenant.
func scopeFlags(cmd *cobra.Command, sessionID, taskID *string) {
	for name, id := range map[string]*string{"session": sessionID, "task": taskID} {
		cmd.Flags().Func(name, "only the "+name+" with this `ID`", func(value string) error {
			if *id = value; value == "" {
				return errors.New("it is empty")
			}
			return nil
		})
	}
}

func (a *app) holdCommand() *cobra.Command {
	var request sdk.HoldRequest
	place := &cobra.Command{
		Use: "new REASON", Short: "Stop erasure for the tenant, a task or a session", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Reason = args[0]
			hold, err := client.PlaceHold(ctx, request)
			if err != nil {
				return err
			}
			return a.print(hold, hold.ID)
		}),
	}
	scopeFlags(place, &request.SessionID, &request.TaskID)
	list := &cobra.Command{
		Use: "ls", Short: "List holds", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListHolds(ctx), "ID\tSCOPE\tPLACED\tBY\tREASON", func(h sdk.Hold) []any {
				return []any{h.ID, cmp.Or(h.SessionID, h.TaskID, "tenant"), h.CreatedAt, h.CreatedBy, h.Reason}
			})
		}),
	}
	return group("hold", "Place and release legal holds", place, list, a.removeCommand(asPerson, "HOLD", "Release holds", (*sdk.Client).ReleaseHold))
}
