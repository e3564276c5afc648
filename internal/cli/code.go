package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) codeCommand() *cobra.Command {
	var cell sdk.CodeRequest
	var timeout time.Duration
	var directory string
	cmd := &cobra.Command{
		Use: "code SESSION [CODE]", Short: "Run a cell of code in a session, whose variables last",
		Long:    "Run a cell of code, from the argument or else from standard input, and print its output and its last value.",
		Example: "  bulkhead code $id 'x = 6'\n  bulkhead code $id 'x * 7'\n  bulkhead code $id --images . < plot.py",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeSessions, Annotations: passesStatusOn,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) (err error) {
			if cell.TimeoutSeconds = timeout.Seconds(); len(args) == 2 {
				cell.Code = args[1]
			} else if cell.Code, err = readCode(os.Stdin); err != nil {
				return err
			}
			if !a.json {
				return showCell(ctx, client, args[0], cell, directory)
			}
			result, err := client.RunCode(ctx, args[0], cell)
			if err != nil {
				return err
			}
			return cmp.Or(a.print(result), statusOf(result.Exit))
		}),
	}
	cmd.Flags().StringVarP(&cell.Language, "language", "l", "", "python, javascript or bash (default python)")
	cmd.Flags().StringVar(&cell.ContextID, "context", "", "run in the context with this `ID`, in place of the language's default one")
	envFlags(cmd.Flags(), &cell.Env, "set a variable for this cell")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "interrupt the cell after this long, and exit with 124")
	cmd.Flags().StringVar(&directory, "images", "", "save PNG and JPEG results in this `directory`")
	cmd.MarkFlagsMutuallyExclusive("language", "context")
	return cmd
}

// readCode takes a file as an editor may have saved it.
func readCode(from io.Reader) (string, error) {
	code, err := bounded.ReadAll(from, 8)
	if err == nil && !utf8.Valid(code) {
		err = errors.New("the code is not UTF-8")
	}
	return strings.ReplaceAll(strings.TrimPrefix(string(code), "\ufeff"), "\r\n", "\n"), err
}

// showCell interrupts the cell if we leave early.
func showCell(ctx context.Context, client *sdk.Client, sessionID string, cell sdk.CodeRequest, directory string) error {
	output, err := client.StreamCode(ctx, sessionID, cell)
	if err != nil {
		return err
	}
	exit, err := output.Follow(ctx, func(event sdk.Event) (err error) {
		switch event.Type {
		case sdk.EventStdout:
			_, err = stdout{}.Write(event.Data)
		case sdk.EventStderr:
			_, err = os.Stderr.Write(event.Data)
		case sdk.EventException:
			_, err = fmt.Fprintln(os.Stderr, strings.TrimRight(event.Exception.Traceback, "\n"))
		case sdk.EventResult:
			_, err = fmt.Fprintln(stdout{}, event.Result.Text)
			name := filepath.Join(directory, fmt.Sprintf("%s-%d", output.ProcessID, event.Offset))
			err = cmp.Or(err, saveImage(directory, name+".png", event.Result.PNG), saveImage(directory, name+".jpg", event.Result.JPEG))
		}
		return err
	})
	if exit == nil {
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_ = client.Signal(cleanUp, sessionID, output.ProcessID, "SIGINT")
		return err
	}
	return cmp.Or(err, statusOf(*exit))
}

func saveImage(directory, name string, image []byte) error {
	if len(image) == 0 {
		return nil
	} else if directory == "" {
		note("the cell showed an image, which --images would save")
		return nil
	}
	note("saving %s", name)
	return cmp.Or(os.MkdirAll(directory, 0o755), os.WriteFile(name, image, 0o644))
}

func (a *app) contextCommand() *cobra.Command {
	var wanted sdk.ContextRequest
	create := &cobra.Command{
		Use: "new SESSION", Short: "Create a context, and print its ID", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			made, err := client.CreateContext(ctx, args[0], wanted)
			if err != nil {
				return err
			}
			return a.print(made, made.ID)
		}),
	}
	create.Flags().StringVarP(&wanted.Language, "language", "l", "", "python, javascript or bash (default python)")
	create.Flags().StringVarP(&wanted.Cwd, "cwd", "w", "", "the directory to start in")
	create.Flags().StringVarP(&wanted.User, "user", "u", "", "the account to run as (needs a session with --root)")
	list := &cobra.Command{
		Use: "ls SESSION", Short: "List a session's contexts", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListContexts(ctx, args[0]), "ID\tLANGUAGE\tDIRECTORY\tUSER", func(c sdk.CodeContext) []any {
				return []any{c.ID, c.Language, c.Cwd, c.User}
			})
		}),
	}
	change := func(use, short string, act func(*sdk.Client, context.Context, string, string) error) *cobra.Command {
		return &cobra.Command{
			Use: use + " SESSION CONTEXT", Short: short, Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
			RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
				return act(client, ctx, args[0], args[1])
			}),
		}
	}
	return group("context", "Manage the interpreters that cells run in; a language names its default one", create, list,
		change("interrupt", "Stop the running cell, and keep the variables", (*sdk.Client).InterruptContext),
		change("restart", "End a context's cells and processes, and forget its variables", (*sdk.Client).RestartContext),
		change("rm", "Delete a context", (*sdk.Client).DeleteContext))
}
