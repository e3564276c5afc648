package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) sessionPause() *cobra.Command {
	var request sdk.PauseRequest
	cmd := &cobra.Command{
		Use: "pause SESSION", Short: "Store a session with its processes, and release its sandbox",
		Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.sessionsIn(sdk.StateRunning)),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showState(client.PauseSession(ctx, args[0], request))
		}),
	}
	cmd.Flags().Var(seconds{&request.KeepSeconds}, "keep", "end the session if it is not resumed within this long (default 7d)")
	cmd.Flags().BoolVar(&request.Wake, "wake", false, "resume when a command, a file or a port is asked for")
	cmd.Flags().BoolVar(&request.DiskOnly, "disk-only", false, "keep its files, and not its processes")
	return cmd
}

func resumeFlags(flags *pflag.FlagSet, request *sdk.ResumeRequest) {
	flags.Var(seconds{&request.TimeoutSeconds}, "timeout", "end the session after this long (default the time that it had left)")
	flags.BoolVar(&request.RequireMemory, "require-memory", false, "fail, in place of going on with its files alone")
}

func (a *app) sessionResume() *cobra.Command {
	var request sdk.ResumeRequest
	cmd := &cobra.Command{
		Use: "resume SESSION", Short: "Let a paused session run again", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.sessionsIn(sdk.StatePaused)),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showState(client.ResumeSession(ctx, args[0], request))
		}),
	}
	resumeFlags(cmd.Flags(), &request)
	return cmd
}

func (a *app) sessionRollback() *cobra.Command {
	var request sdk.RollbackRequest
	cmd := &cobra.Command{
		Use: "rollback SESSION SNAPSHOT", Short: "Put a session back to one of its snapshots",
		Args: cobra.ExactArgs(2), ValidArgsFunction: inTurn(a.completeSessions, a.snapshotNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Snapshot = args[1]
			return a.showState(client.RollbackSession(ctx, args[0], request))
		}),
	}
	resumeFlags(cmd.Flags(), &request.ResumeRequest)
	return cmd
}

func (a *app) sessionFork() *cobra.Command {
	var request sdk.ForkRequest
	cmd := &cobra.Command{
		Use: "fork SESSION", Short: "Start copies of a session, and print their IDs", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if request.Count < 1 { // the API would take 0 for its default
				return errors.New("--count must be 1 or more")
			}
			forks, err := client.ForkSession(ctx, args[0], request)
			if err != nil {
				return err
			}
			noteAuditMode(&forks.Session)
			var ids []string
			for _, fork := range forks.All() {
				noteLostProcesses(&fork)
				ids = append(ids, fork.ID)
			}
			return a.print(forks.All(), ids...)
		}),
	}
	cmd.Flags().IntVarP(&request.Count, "count", "n", 1, "how many; all start, or none")
	cmd.Flags().Var(seconds{&request.TimeoutSeconds}, "timeout", "end each copy after this long (default 15m)")
	cmd.Flags().VarP(pairs{&request.Labels}, "label", "l", "give the copies this label, in place of the original's (repeatable)")
	return cmd
}

func (a *app) sessionSave() *cobra.Command {
	return &cobra.Command{
		Use: "save SESSION", Short: "Store what a session has written to its volumes so far",
		Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.sessionsIn(sdk.StateRunning)),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			session, err := client.SaveVolumes(ctx, args[0])
			if err != nil {
				return err
			}
			var saved []string
			for _, volume := range session.Volumes {
				if !volume.ReadOnly {
					saved = append(saved, volume.Name)
				}
			}
			return a.print(session, saved...)
		}),
	}
}

func (a *app) showState(session *sdk.Session, err error) error {
	if err != nil {
		return err
	}
	noteLostProcesses(session)
	return a.print(session, session.State+" until "+cell(session.ExpiresAt))
}

func noteLostProcesses(session *sdk.Session) {
	if session.State == sdk.StateRunning && session.Restored == sdk.RestoredDisk {
		note("%s was restored with its files, and without its processes", session.ID)
	}
}
