package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/internal/daemon"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) workerCommand() *cobra.Command {
	var machine machineFlags
	var server, name string
	cmd := &cobra.Command{
		Use: "worker", Short: "Run a worker (as root), or manage workers", Args: cobra.NoArgs,
		Long: "Run sandboxes for a server. The first start needs a join token, in $BULKHEAD_WORKER_JOIN_TOKEN or the configuration.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := machine.load()
			if err != nil {
				return err
			} else if err := requireHealthy(cmd.Context(), options); err != nil {
				return err
			}
			options.Worker.ServerURL, options.Worker.Name = cmp.Or(server, options.Worker.ServerURL), cmp.Or(name, options.Worker.Name)
			return daemonStatus(cmd.Context(), options, daemon.RunWorker(cmd.Context(), options))
		},
	}
	machine.register(cmd, daemon.DefaultDataDir)
	cmd.Flags().StringVar(&server, "server", "", "the server's `URL`, or several with commas between")
	cmd.Flags().StringVar(&name, "name", "", "what to join as (default the host's name)")
	list := &cobra.Command{
		Use: "ls", Short: "List workers", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListWorkers(ctx), "ID\tNAME\tPOOL\tSTATE\tSESSIONS\tMEMORY MIB\tVERSION", func(w sdk.Worker) []any {
				state := w.State + map[bool]string{false: ", not connected"}[w.Connected]
				return []any{w.ID, w.Name, w.Pool, state, fmt.Sprint(w.Sessions, "/", w.MaxSessions), fmt.Sprint(w.MemoryMiB, "/", w.MaxMemoryMiB), w.Version}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show WORKER", Short: "Show a worker", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetWorker(ctx, args[0]))
		}),
	}
	revoke := &cobra.Command{
		Use: "revoke WORKER...", Short: "End workers' identities, and their sessions", Args: cobra.MinimumNArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.removeEach(ctx, args, client.RevokeWorker)
		}),
	}
	cmd.AddCommand(list, show, a.workerState("cordon", "Give a worker no new sessions", sdk.WorkerCordoned), a.drainCommand(),
		a.workerState("uncordon", "Put a cordoned or draining worker back to work", sdk.WorkerActive), revoke, a.joinTokenCommand(), a.haltCommand())
	return cmd
}

func (a *app) workerState(verb, short, state string) *cobra.Command {
	return &cobra.Command{
		Use: verb + " WORKER", Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			worker, err := client.ChangeWorker(ctx, args[0], sdk.WorkerChange{State: state})
			if err != nil {
				return err
			}
			return a.print(worker, worker.Name+" is "+worker.State)
		}),
	}
}

func (a *app) drainCommand() *cobra.Command {
	var grace time.Duration
	cmd := &cobra.Command{
		Use: "drain WORKER", Short: "Cordon a worker, and wait until it holds no session", Args: cobra.ExactArgs(1),
		Long: "Cordon a worker, and wait until it holds no session. Those left after the grace are ended, unless they are\nin quarantine. The drain goes on if this is interrupted.",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			worker, err := client.ChangeWorker(ctx, args[0], sdk.WorkerChange{State: sdk.WorkerDraining, GraceSeconds: new(sdk.Seconds(grace))})
			for told := int64(0); err == nil && worker.Sessions > 0; worker, err = client.GetWorker(ctx, worker.ID) {
				if worker.DrainAt == nil {
					return fmt.Errorf("someone has made the worker %s meanwhile", worker.State)
				} else if time.Since(*worker.DrainAt) > time.Minute {
					return fmt.Errorf("%d sessions are left: they are in quarantine, or the worker is out of reach", worker.Sessions)
				} else if told != worker.Sessions {
					note("sessions left: %d, until %s", worker.Sessions, cell(*worker.DrainAt))
				}
				told = worker.Sessions
				time.Sleep(500 * time.Millisecond)
			}
			if err != nil {
				return err
			}
			return a.print(worker, worker.Name+" is drained")
		}),
	}
	cmd.Flags().DurationVar(&grace, "grace", 15*time.Minute, "how long its sessions may go on")
	return cmd
}

func joinTokenFlags(flags *pflag.FlagSet, request *sdk.JoinTokenRequest) {
	flags.StringVar(&request.Pool, "pool", "", "the pool to join (default default)")
	flags.Int64Var(&request.Uses, "uses", 0, "how many workers can join with it (default 1)")
	flags.Var(seconds{&request.TTLSeconds}, "ttl", "how long it lasts (default 1h)")
}

func (a *app) joinTokenCommand() *cobra.Command {
	var request sdk.JoinTokenRequest
	create := &cobra.Command{
		Use: "new", Short: "Print a token by which a worker joins", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			token, err := client.CreateJoinToken(ctx, request)
			if err != nil {
				return err
			}
			return a.print(token, token.Token)
		}),
	}
	joinTokenFlags(create.Flags(), &request)
	list := &cobra.Command{
		Use: "ls", Short: "List those that can still be used", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListJoinTokens(ctx), "ID\tPOOL\tUSES LEFT\tMADE BY\tEXPIRES", func(t sdk.JoinToken) []any {
				return []any{t.ID, t.Pool, t.UsesLeft, t.CreatedBy, t.ExpiresAt}
			})
		}),
	}
	remove := a.removeCommand(asPerson, "ID", "Revoke tokens", (*sdk.Client).RevokeJoinToken)
	return group("token", "Manage join tokens", create, list, remove)
}
