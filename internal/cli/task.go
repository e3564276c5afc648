package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) taskCommand() *cobra.Command {
	var request sdk.TaskRequest
	create := &cobra.Command{
		Use: "new PURPOSE", Short: "Start a task and print its ID", Args: cobra.ExactArgs(1),
		Long: "Start a task and print its ID. Its sessions and tokens end with it. The quota flags are its\n" +
			"budget, which applies besides the other quotas.",
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Purpose = args[0]
			task, err := client.CreateTask(ctx, request)
			if err != nil {
				return err
			}
			return a.print(task, task.ID)
		}),
	}
	create.Flags().StringVar(&request.Customer, "customer", "", "the customer that it is for")
	create.Flags().Var(seconds{&request.TimeoutSeconds}, "timeout", "end the task after this long (default 1h)")
	create.Flags().StringVar(&request.Policy, "policy", "", "the stored policy whose current revision it pins")
	quotaFlags(create.Flags(), &request.Budget)

	show := &cobra.Command{
		Use: "show TASK", Short: "Show a task", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetTask(ctx, args[0]))
		}),
	}
	remove := a.removeCommand(asAnyone, "TASK", "End tasks, with their sessions and tokens", (*sdk.Client).EndTask)
	return group("task", "Start, list and end tasks", create, a.taskList(), show, a.repinCommand(), remove)
}

func (a *app) taskList() *cobra.Command {
	var filter sdk.TaskFilter
	var all bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List active tasks, newest first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if !all {
				filter.State = sdk.TaskActive
			}
			return printTable(a, client.ListTasks(ctx, filter), "ID\tSTATE\tCUSTOMER\tCREATED\tENDS\tPURPOSE", func(t sdk.Task) []any {
				return []any{t.ID, strings.TrimSuffix(t.State+": "+t.EndReason, ": "), t.Customer, t.CreatedAt, cmp.Or(t.EndedAt, &t.Deadline), t.Purpose}
			})
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "include tasks that have ended")
	cmd.Flags().StringVar(&filter.Customer, "customer", "", "only for this customer")
	cmd.Flags().StringVar(&filter.OwnerID, "owner", "", "only of the person or service account with this ID")
	return cmd
}

func (a *app) tokenCommand() *cobra.Command {
	var request sdk.TokenRequest
	create := &cobra.Command{
		Use: "new TASK", Short: "Mint a task token and print it once", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			// The API reads an empty list as "all", which a script's unset variable must not get.
			if (request.Actions != nil && len(request.Actions) == 0) || (request.SessionIDs != nil && len(request.SessionIDs) == 0) {
				return errors.New("--actions and --sessions cannot be empty")
			}
			token, err := client.MintToken(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.print(token, token.Token)
		}),
	}
	create.Flags().StringSliceVar(&request.Actions, "actions", nil, "only these actions (default all that you can pass on, but sessions:root)")
	create.Flags().StringSliceVar(&request.SessionIDs, "sessions", nil, "only these of the task's sessions")
	create.Flags().Var(seconds{&request.TTLSeconds}, "ttl", "how long it works unless renewed (default 15m)")

	list := &cobra.Command{
		Use: "ls TASK", Short: "List a task's tokens", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListTokens(ctx, args[0]), "ID\tPARENT\tEXPIRES\tSESSIONS\tACTIONS", func(t sdk.TaskToken) []any {
				return []any{t.ID, t.ParentID, t.ExpiresAt, t.SessionIDs, t.Actions}
			})
		}),
	}
	renew := &cobra.Command{
		Use: "renew", Short: "Renew the task token in $" + sdk.EnvAPIKey, Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			token, err := client.RenewToken(ctx)
			if err != nil {
				return err
			}
			return a.print(token, "expires "+cell(token.ExpiresAt))
		}),
	}
	remove := &cobra.Command{
		Use: "rm TASK TOKEN_ID...", Short: "Revoke tokens, with all that descend from them", Args: cobra.MinimumNArgs(2),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.removeEach(ctx, args[1:], func(ctx context.Context, id string) error { return client.RevokeToken(ctx, args[0], id) })
		}),
	}
	return group("token", "Mint, renew and revoke task tokens", create, list, renew, remove)
}
