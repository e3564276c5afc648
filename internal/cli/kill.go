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

func (a *app) killCommand() *cobra.Command {
	var request sdk.KillRequest
	var destroy, dryRun, drill bool
	cmd := &cobra.Command{
		Use: "kill SESSION | SCOPE [TARGET] | --drill", Short: "Stop sessions at once, and latch their scope", Args: cobra.MaximumNArgs(2),
		Long: "Cut the network of every session in a scope, freeze it, and refuse new ones until a person lifts the kill.\n\n" +
			"SCOPE is session, task, identity, customer, secret, image, policy or tenant, or for an operator, pool or everything.",
		Example:           "  bulkhead kill $id -r 'it is looping'\n  bulkhead kill secret github --destroy -r 'it has leaked'\n  bulkhead kill everything --dry-run",
		ValidArgsFunction: a.completeSessions,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			if drill != (len(args) == 0) {
				return errors.New("name a session or a scope, or else give --drill")
			} else if drill {
				return a.showDrill(client.Drill(ctx))
			}
			request.Scope, request.Target = args[0], strings.Join(args[1:], "")
			prefix, _, _ := strings.Cut(args[0], "_")
			if scope, known := map[string]string{"ses": sdk.KillSession, "tsk": sdk.KillTask}[prefix]; known && len(args) == 1 {
				request.Scope, request.Target = scope, args[0]
			}
			if destroy {
				request.Mode = sdk.ModeDestroy
			}
			if dryRun {
				return a.showReach(client.PreviewKill(ctx, request))
			}
			return a.showKill(client.Kill(ctx, request))
		}),
	}
	cmd.Flags().StringVarP(&request.Reason, "reason", "r", "", "why, for the record")
	cmd.Flags().BoolVar(&destroy, "destroy", false, "destroy the sandboxes instead of keeping them frozen")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list the sessions that it would hit")
	cmd.Flags().BoolVar(&drill, "drill", false, "kill a throwaway session, and time each step")
	cmd.MarkFlagsMutuallyExclusive("drill", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("drill", "destroy")
	cmd.AddCommand(a.killListCommand(), a.liftCommand(), &cobra.Command{
		Use: "show KILL", Short: "Show a receipt as it stands now", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showKill(client.GetKill(ctx, args[0]))
		}),
	})
	return cmd
}

func (a *app) killListCommand() *cobra.Command {
	var all, platform bool
	cmd := &cobra.Command{
		Use: "ls", Short: "List the kills that are latched", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			kills := client.ListKills(ctx, sdk.KillFilter{Latched: !all, Platform: platform})
			return printTable(a, kills, "ID\tMADE\tSCOPE\tTARGET\tMODE\tLATCHED\tPART OF\tBY\tREASON", func(k sdk.Kill) []any {
				return []any{k.ID, k.CreatedAt, k.Scope, k.Target, k.Mode, k.Latched, k.ParentID, k.By.Name, drill(k.Drill) + k.Reason}
			})
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "lifted ones too")
	cmd.Flags().BoolVar(&platform, "platform", false, "as an operator: the operators' kills")
	return cmd
}

func (a *app) liftCommand() *cobra.Command {
	var lifting sdk.Lifting
	cmd := &cobra.Command{
		Use: "lift KILL", Short: "Lift a latch, and release its quarantined sessions", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			lifted, err := client.LiftKill(ctx, args[0], lifting)
			if err != nil {
				return err
			}
			return a.print(lifted, lifted.ID+" is lifted")
		}),
	}
	cmd.Flags().StringVarP(&lifting.Reason, "reason", "r", "", "why, for the record")
	cmd.Flags().StringVar(&lifting.Then, "then", "", "resume them, thaw them offline to look inside, or destroy them (default resume)")
	return cmd
}

// showKill makes a kill that is not confirmed a failure, so that no script takes it for done.
func (a *app) showKill(k *sdk.Kill, err error) error {
	if err != nil {
		return err
	}
	after := func(step *time.Time) string {
		if step == nil {
			return ""
		}
		return step.Sub(k.CreatedAt).Round(time.Millisecond).String()
	}
	latch := map[bool]string{true: "; latched until `bulkhead kill lift " + cmp.Or(k.ParentID, k.ID) + "`"}[k.Latched]
	err = a.print(k, fmt.Sprintf("%s: %s %s, %d tokens revoked%s", k.ID, k.Mode, strings.TrimSpace(k.Scope+" "+k.Target), k.TokensRevoked, latch))
	if err == nil && !a.json && len(k.Sessions) > 0 {
		err = printRows(k.Sessions, "SESSION\tWORKER\tCUT\tFROZEN\tDESTROYED", func(h sdk.Hit) []any {
			return []any{h.SessionID, h.WorkerID, after(h.CutAt), after(h.FrozenAt), after(h.DestroyedAt)}
		})
	}
	if err == nil && !k.Confirmed {
		return fmt.Errorf("the kill is committed, but these workers have not confirmed it: %s", strings.Join(k.Unanswered, ", "))
	}
	return err
}

func (a *app) showReach(reach *sdk.Reach, err error) error {
	if err != nil {
		return err
	} else if a.json {
		return a.print(reach)
	}
	return printRows(reach.Sessions, "SESSION\tTENANT\tWORKER", func(h sdk.Hit) []any { return []any{h.SessionID, h.TenantID, h.WorkerID} })
}

func (a *app) showDrill(d *sdk.Drill, err error) error {
	if err != nil {
		return err
	}
	return a.print(d, fmt.Sprintf("%s: latched after %.1f ms, cut after %.1f, frozen after %.1f, destroyed after %.1f",
		d.KillID, d.LatchedMS, d.CutMS, d.FrozenMS, d.DestroyedMS))
}
