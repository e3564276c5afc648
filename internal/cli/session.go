package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) sessionFlags(cmd *cobra.Command, request *sdk.SessionRequest) {
	flags := cmd.Flags()
	flags.StringVar(&request.TaskID, "task", "", "the task to join (default a new one that ends with the session)")
	flags.StringVar(&request.Purpose, "purpose", "", "what the new task is for")
	flags.StringVar(&request.Customer, "customer", "", "the customer that the new task is for")
	flags.StringVar(&request.Template, "template", "", "the template to start from (default base)")
	flags.Var(filled{&request.Image}, "image", "start from a registry's image, by tag or digest")
	flags.Var(filled{&request.RegistrySecret}, "registry-secret", "the `secret` that holds user:password, for --image")
	flags.Var(filled{&request.Snapshot}, "snapshot", "start from the snapshot with this `name` or ID")
	flags.VarP(attachments{&request.Volumes}, "volume", "v", "attach a volume that the policy allows (repeatable)")
	flags.StringVar(&request.OnIdle, "on-idle", "", "end, or pause until it is next used (default end)")
	policyFlags(flags, request)
	flags.Float64Var(&request.CPUs, "cpus", 0, "CPUs (default 1)")
	flags.Int64Var(&request.MemoryMiB, "memory", 0, "memory in MiB (default 512)")
	flags.Int64Var(&request.DiskMiB, "disk", 0, "disk in MiB (default 4096)")
	flags.Int64Var(&request.Processes, "processes", 0, "processes and threads (default 256)")
	flags.Int64Var(&request.OutputMiB, "output-mib", 0, "MiB of each command's output kept for re-attaching (default 8)")
	flags.Var(seconds{&request.QueueSeconds}, "queue", "wait this long for quota or room, in place of failing")
	flags.StringVar(&request.Pool, "pool", "", "run in the pool with this `name`")
	flags.Var(pairs{&request.PoolLabels}, "pool-label", "run in a pool with this label (repeatable)")
	flags.BoolVar(&request.Sandbox.Root, "root", false, "allow root and sudo inside")
	flags.StringArrayVar(&request.Sandbox.Writable, "writable", nil, "make only this directory writable (repeatable)")
	envFlags(flags, &request.Env, "set a variable")
	flags.VarP(pairs{&request.Labels}, "label", "l", "add a label (repeatable)")
	completeFlags(cmd, map[string]cobra.CompletionFunc{
		"template": a.templateNames(), "snapshot": a.snapshotNames(),
		"on-idle": cobra.FixedCompletions([]string{sdk.OnIdleEnd, sdk.OnIdlePause}, cobra.ShellCompDirectiveNoFileComp),
	})
}

func (a *app) sessionCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show SESSION", Short: "Show a session", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetSession(ctx, args[0]))
		}),
	}
	extend := &cobra.Command{
		Use: "extend SESSION DURATION", Short: "Make a session last at least this long from now",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			timeout, ok := parseDuration(args[1])
			if !ok {
				return fmt.Errorf("%q is not a duration, such as 90s, 15m or 1d", args[1])
			}
			session, err := client.ExtendSession(ctx, args[0], timeout)
			if err != nil {
				return err
			}
			return a.print(session, "expires "+cell(session.ExpiresAt))
		}),
	}
	return group("session", "Create, list, pause, fork and end sessions", a.sessionNew(), a.sessionList(), a.sessionMetrics(), show, extend, a.narrowCommand(),
		a.sessionPause(), a.sessionResume(), a.sessionRollback(), a.sessionFork(), a.sessionSave(), a.sessionRemove())
}

func (a *app) sessionNew() *cobra.Command {
	var request sdk.SessionRequest
	var detach bool
	cmd := &cobra.Command{
		Use: "new", Short: "Create a session and print its ID", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			session, err := client.CreateSession(ctx, request)
			if err == nil && !detach {
				session, err = awaitTurn(ctx, client, session)
			}
			if err != nil {
				return err
			}
			noteAuditMode(session)
			noteLostProcesses(session)
			return a.print(session, session.ID)
		}),
	}
	a.sessionFlags(cmd, &request)
	cmd.Flags().StringVarP(&request.User, "user", "u", "", "the account that runs commands (default the image's)")
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "with --queue, return while the session is still queued")
	cmd.Flags().Var(seconds{&request.TimeoutSeconds}, "timeout", "end the session after this long (default 15m)")
	cmd.Flags().Var(seconds{&request.IdleTimeoutSeconds}, "idle-timeout", "end or pause the session after this long unused")
	return cmd
}

// awaitTurn takes a session out of the queue again if the wait is interrupted.
func awaitTurn(ctx context.Context, client *sdk.Client, session *sdk.Session) (*sdk.Session, error) {
	if session.State != sdk.StateQueued {
		return session, nil
	}
	note("%s is queued: %s", session.ID, session.WaitingFor)
	started, err := client.AwaitSession(ctx, session)
	if err != nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = client.DeleteSession(last, session.ID)
	}
	return started, err
}

func (a *app) sessionList() *cobra.Command {
	var filter sdk.SessionFilter
	var all bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List live sessions, newest first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if !all && len(filter.States) == 0 {
				filter.States = sdk.LiveStates
			}
			return printTable(a, client.ListSessions(ctx, filter), "ID\tSTATE\tTEMPLATE\tPOLICY\tCREATED\tENDS\tLABELS", func(s sdk.Session) []any {
				policy := s.Policy + map[bool]string{true: " (AUDIT MODE)"}[s.AuditMode]
				state := strings.TrimSuffix(s.State+": "+s.EndReason, ": ")
				if s.State == sdk.StatePaused && s.Wakes {
					state += ": wakes"
				}
				return []any{s.ID, state, cmp.Or(s.Template, shortDigest(s.Image)), policy, s.CreatedAt, cmp.Or(s.EndedAt, &s.ExpiresAt), s.Labels}
			})
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include sessions that have ended")
	cmd.Flags().StringSliceVar(&filter.States, "state", nil, "only these states")
	cmd.Flags().StringVar(&filter.Template, "template", "", "only this template")
	cmd.Flags().StringVar(&filter.Text, "text", "", "only with this in the ID, purpose, customer, policy or labels")
	cmd.Flags().StringVar(&filter.TaskID, "task", "", "only of this task")
	cmd.Flags().StringVar(&filter.Customer, "customer", "", "only for this customer")
	cmd.Flags().Var(moment{&filter.Since}, "since", "only created at or after this date (UTC) or RFC 3339 time, or this long ago")
	cmd.Flags().Var(moment{&filter.Until}, "until", "only created before this")
	cmd.Flags().VarP(pairs{&filter.Labels}, "label", "l", "only with this label (repeatable)")
	return cmd
}

func (a *app) sessionMetrics() *cobra.Command {
	return &cobra.Command{
		Use: "metrics SESSION", Short: "Show what a sandbox has used lately", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			metrics, err := client.GetMetrics(ctx, args[0])
			if err != nil || a.json {
				return a.show(metrics, err)
			}
			return printRows(metrics.Samples, "TIME\tCPUS\tMEMORY MIB", func(s sdk.Sample) []any { return []any{s.Time, s.CPUs, s.MemoryBytes >> 20} })
		}),
	}
}

func (a *app) sessionRemove() *cobra.Command {
	var labels map[string]string
	cmd := &cobra.Command{
		Use: "rm SESSION... | --label NAME=VALUE", Short: "End sessions", ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if (len(args) == 0) == (len(labels) == 0) {
				return errors.New("name sessions, or give --label, but not both")
			}
			if len(args) > 0 {
				return a.removeEach(ctx, args, client.DeleteSession)
			}
			deleted, err := client.DeleteSessions(ctx, labels)
			if err != nil {
				return err
			}
			return a.print(deleted, deleted.IDs...)
		}),
	}
	cmd.Flags().VarP(pairs{&labels}, "label", "l", "end every session with this label (repeatable)")
	return cmd
}
