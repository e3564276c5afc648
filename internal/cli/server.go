package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/daemon"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// daemonStatus puts a daemon's failure in its log, and takes being stopped for a success.
func daemonStatus(ctx context.Context, options daemon.Options, err error) error {
	if err == nil || (ctx.Err() != nil && errors.Is(err, context.Canceled)) {
		return nil
	}
	options.Logger.Error("cannot go on", "error", err)
	return exitStatus(1)
}

// onServer is a command that works on a server's own storage, with its configuration.
func onServer(cmd *cobra.Command, act func(ctx context.Context, options daemon.Options, args []string) error) *cobra.Command {
	var machine machineFlags
	machine.register(cmd, daemon.DefaultDataDir)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := machine.load()
		if err != nil {
			return err
		}
		return act(cmd.Context(), options, args)
	}
	return cmd
}

func (a *app) serverCommand() *cobra.Command {
	var listen string
	cmd := onServer(&cobra.Command{Use: "server", Short: "Run a server, or look after its data", Args: cobra.NoArgs},
		func(ctx context.Context, options daemon.Options, _ []string) error {
			options.Listen = cmp.Or(listen, options.Listen)
			return daemonStatus(ctx, options, daemon.RunServer(ctx, options))
		})
	cmd.Flags().StringVar(&listen, "listen", "", "the address to serve on (default "+daemon.DefaultListen+")")

	var request sdk.JoinTokenRequest
	token := onServer(&cobra.Command{Use: "join-token", Short: "Print a token by which a worker joins, with no sign-in", Args: cobra.NoArgs},
		func(ctx context.Context, options daemon.Options, _ []string) error {
			made, err := options.JoinToken(ctx, whoIsHere(), request)
			if err != nil {
				return err
			}
			return a.print(made, made.Token)
		})
	joinTokenFlags(token.Flags(), &request)

	rewrap := onServer(&cobra.Command{Use: "rewrap", Short: "Put every tenant's key under the first master key", Args: cobra.NoArgs},
		func(ctx context.Context, options daemon.Options, _ []string) error {
			changed, err := options.Rewrap(ctx)
			if err != nil {
				return err
			}
			return a.print(map[string]int{"rewrapped": changed}, fmt.Sprintf("%d keys were rewrapped; only the first master key is needed now", changed))
		})
	cmd.AddCommand(token, rewrap, a.backupCommand(), a.restoreCommand())
	return cmd
}

func (a *app) printContents(contents daemon.Contents) error {
	return a.print(contents, fmt.Sprintf("%d rows and %d blobs, as of %s", contents.Rows, contents.Blobs, cell(contents.Taken)))
}

func (a *app) backupCommand() *cobra.Command {
	return onServer(&cobra.Command{
		Use: "backup FILE", Short: "Save the database and the blobs, while servers run", Args: cobra.ExactArgs(1),
		Long: "Save the database, as of one moment, and its blobs in one file, or with - on standard output. The master key is not in it.",
	}, func(ctx context.Context, options daemon.Options, args []string) error {
		if args[0] == "-" {
			_, err := options.Backup(ctx, stdout{})
			return err
		}
		file, err := renameio.NewPendingFile(args[0], renameio.WithStaticPermissions(0o600))
		if err != nil {
			return err
		}
		defer file.Cleanup() //nolint:errcheck // nothing is left to clean after success
		contents, err := options.Backup(ctx, file)
		if err != nil {
			return err
		} else if err := file.CloseAtomicallyReplace(); err != nil {
			return err
		}
		return a.printContents(contents)
	})
}

func (a *app) restoreCommand() *cobra.Command {
	return onServer(&cobra.Command{
		Use: "restore FILE", Short: "Load a backup into an empty database", Args: cobra.ExactArgs(1),
		Long: "Load a backup, or with - standard input, into a database that no server has used. It needs the backup's master key.\nThe database and the blob store can be of other kinds than the backup's.",
	}, func(ctx context.Context, options daemon.Options, args []string) (err error) {
		var file io.ReadCloser = os.Stdin
		if args[0] != "-" {
			if file, err = os.Open(args[0]); err != nil {
				return err
			}
			defer file.Close()
		}
		contents, err := options.Restore(ctx, file)
		if err != nil {
			return err
		}
		return a.printContents(contents)
	})
}
