package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) shellCommand() *cobra.Command {
	var options sdk.TerminalOptions
	cmd := &cobra.Command{
		Use: "shell SESSION", Short: "Open a terminal in a session",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions, Annotations: passesStatusOn,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			options.Size = localSize()
			terminal, err := client.Terminal(ctx, args[0], options)
			if err != nil {
				return err
			}
			defer terminal.Close()
			if err := connect(terminal); err != nil {
				return err
			}
			return statusOf(*terminal.Exit)
		}),
	}
	cmd.Flags().StringVarP(&options.Command, "command", "c", "", "run this in place of a login shell")
	cmd.Flags().StringVarP(&options.User, "user", "u", "", "the account to run as (needs a session with --root)")
	cmd.Flags().StringVarP(&options.Cwd, "cwd", "w", "", "the directory to start in")
	cmd.Flags().StringVar(&options.ProcessID, "process", "", "join this running command's terminal")
	return cmd
}

// localSize is zero, which means the default, where the output is no terminal.
func localSize() sdk.TTYSize {
	cols, rows, _ := term.GetSize(int(os.Stdout.Fd()))
	return sdk.TTYSize{Rows: uint16(rows), Cols: uint16(cols)}
}

// connect joins the local terminal to the sandbox's until its command exits.
func connect(terminal *sdk.Terminal) error {
	input := int(os.Stdin.Fd())
	if cooked, err := term.MakeRaw(input); err == nil {
		defer term.Restore(input, cooked) //nolint:errcheck // nothing more can be done for it
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	go func() {
		for range resized {
			_ = terminal.Resize(localSize())
		}
	}()
	go func() {
		const endOfTransmission = "\x04"
		// Once piped input has ended, so must the shell's. Whatever is running may
		// swallow one Ctrl-D, so it is typed until the terminal closes.
		for _, err := io.Copy(terminal, os.Stdin); err == nil; time.Sleep(time.Second) {
			_, err = io.WriteString(terminal, endOfTransmission)
		}
	}()
	_, err := io.Copy(stdout{}, terminal)
	return err
}
