package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// cleanUpTimeout bounds what is done on the way out after an interrupt.
const cleanUpTimeout = 30 * time.Second

// commandFlags are those of run and exec.
type commandFlags struct {
	sdk.ProcessRequest
	timeout     time.Duration
	interactive bool
	noStdin     bool
}

func (c *commandFlags) register(flags *pflag.FlagSet) {
	// The command's own flags follow it, with or without a "--".
	flags.SetInterspersed(false)
	flags.StringVarP(&c.User, "user", "u", "", "the account to run as (needs a session with --root)")
	flags.StringVarP(&c.Cwd, "cwd", "w", "", "the directory to run in")
	flags.DurationVar(&c.timeout, "timeout", 0, "kill the command after this long, and exit with 124")
	flags.BoolVarP(&c.interactive, "interactive", "i", false, "pass input on even from a terminal")
	flags.BoolVarP(&c.noStdin, "no-stdin", "n", false, "give the command no input")
}

func (c *commandFlags) request(argv []string) sdk.ProcessRequest {
	request := c.ProcessRequest
	request.Argv, request.TimeoutSeconds = argv, c.timeout.Seconds()
	request.StdinOpen = !c.noStdin && (c.interactive || !term.IsTerminal(int(os.Stdin.Fd())))
	return request
}

func (a *app) execCommand() *cobra.Command {
	var flags commandFlags
	var detach bool
	cmd := &cobra.Command{
		Use: "exec [flags] SESSION [--] COMMAND...", Short: "Run a command in a session",
		Args: cobra.MinimumNArgs(2), ValidArgsFunction: a.completeSessions, Annotations: passesStatusOn,
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Flags may follow the session too.
		if err := cmd.Flags().Parse(args[1:]); err != nil {
			return err
		}
		return a.withClient(func(ctx context.Context, client *sdk.Client, argv []string) error {
			request := flags.request(argv)
			if !detach {
				return a.execute(ctx, client, args[0], request)
			}
			request.StdinOpen = false
			process, err := client.StartProcess(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.print(process, process.ID)
		})(cmd, cmd.Flags().Args())
	}
	flags.register(cmd.Flags())
	envFlags(cmd.Flags(), &flags.Env, "set a variable")
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "run it in the background and print its process ID")
	return cmd
}

// execute runs a command in the foreground. If we leave early, it is killed.
func (a *app) execute(ctx context.Context, client *sdk.Client, sessionID string, request sdk.ProcessRequest) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stream, err := client.ExecStream(ctx, sessionID, request)
	if err != nil {
		return err
	}
	if request.StdinOpen {
		go func() {
			// Going on without the rest of its input could give a wrong result.
			if err := stream.Feed(ctx, os.Stdin); err != nil {
				fail(fmt.Errorf("pass input on: %w", err))
			}
		}()
	}
	err = a.follow(ctx, stream)
	if _, exited := errors.AsType[exitStatus](err); err == nil || exited {
		return err
	}
	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_ = client.Signal(cleanUp, sessionID, stream.ProcessID, "SIGKILL")
	return cmp.Or(context.Cause(ctx), err)
}

// follow shows a command's output, and returns its status as an exitStatus.
func (a *app) follow(ctx context.Context, stream *sdk.Stream) error {
	var out, errOut io.Writer = stdout{}, os.Stderr
	var kept, keptErr keptOutput
	if a.json {
		out, errOut = &kept, &keptErr
	}
	exit, err := stream.Wait(ctx, out, errOut)
	if exit == nil {
		return err
	}
	result := sdk.ExecResult{
		ProcessID: stream.ProcessID, Exit: *exit, Stdout: string(kept.start), Stderr: string(keptErr.start),
		Truncated: err != nil || kept.cut || keptErr.cut,
	}
	return cmp.Or(a.print(result), err, statusOf(*exit))
}

// keptOutput holds the start of an output, which may never end.
type keptOutput struct {
	start []byte
	cut   bool
}

func (k *keptOutput) Write(p []byte) (int, error) {
	const limit = 32 << 20
	room := min(len(p), limit-len(k.start))
	k.start, k.cut = append(k.start, p[:room]...), k.cut || room < len(p)
	return len(p), nil
}

func statusOf(exit sdk.Exit) error {
	if exit.OOMKilled {
		note("a process ran out of memory and was killed; raise the session's --memory")
	}
	switch {
	case exit.TimedOut:
		note("the command timed out")
		return exitStatus(exitTimedOut)
	case exit.ExitCode != 0:
		return exitStatus(exit.ExitCode)
	default:
		return nil
	}
}
