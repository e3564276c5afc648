package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/apply"
)

var applyStatuses = map[apply.Outcome]exitStatus{
	apply.OutcomeInStep: 0, apply.OutcomeDrift: exitFinding, apply.OutcomeFailed: exitInvalid, apply.OutcomePending: 3, apply.OutcomeUnverified: 4,
}

func (a *app) applyCommand() *cobra.Command {
	var dir string
	var dryRun bool
	options := apply.Options{Getenv: os.Getenv}
	parts := strings.Join(apply.Parts, ", ")
	cmd := &cobra.Command{
		Use: "apply -f DIR", Short: "Make policies, accounts, quotas and webhooks match a directory",
		Long: "Make the tenant match a directory of policies/NAME.yaml, ceiling.yaml, accounts.yaml, quotas.yaml\n" +
			"and webhooks.yaml. Unless an owner runs it, a widening becomes an approval: apply again once\n" +
			"that is given.\n\n" +
			"The status is 0 if all is in step, 1 for drift, 2 for an error, 3 while an approval is pending,\n" +
			"and 4 if the credential cannot read some part.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 || dir == "" {
				return a.misuse(cmd, errors.New("name one directory, with -f"))
			}
			for _, part := range options.Skip {
				if !slices.Contains(apply.Parts, part) {
					return a.misuse(cmd, fmt.Errorf("--skip takes %s, not %q", parts, part))
				}
			}
			plan, err := a.apply(cmd.Context(), dir, options, dryRun)
			if err == nil {
				// Even after an interrupt, since a new webhook's secret is nowhere else.
				err = a.print(plan.Report(), plan.Lines()...)
			}
			switch {
			case cmd.Context().Err() != nil:
				return cmd.Context().Err()
			case errors.Is(err, errOutputClosed):
				return err
			case err != nil:
				return a.invalid(err)
			default:
				return applyStatuses[plan.Outcome()]
			}
		},
	}
	cmd.SetFlagErrorFunc(a.misuse)
	cmd.Flags().FuncP("file", "f", "the `directory` to apply", func(value string) error {
		if dir != "" {
			return errors.New("only one directory can be applied")
		}
		dir = value
		return nil
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the plan, and change nothing")
	cmd.Flags().BoolVar(&options.Prune, "prune", false, "delete what is only on the server, in the parts that the directory has")
	cmd.Flags().StringSliceVar(&options.Skip, "skip", nil, "leave out a `part`: "+parts+" (repeatable)")
	return cmd
}

func (a *app) apply(ctx context.Context, path string, options apply.Options, dryRun bool) (*apply.Plan, error) {
	dir, err := apply.Load(path)
	if err != nil {
		return nil, err
	}
	client, err := a.client(asPerson)
	if err != nil {
		return nil, err
	}
	server, err := apply.Observe(ctx, client, dir)
	if err != nil {
		return nil, err
	}
	plan, err := apply.NewPlan(dir, server, options)
	if err == nil && !dryRun {
		plan.Run(ctx, client)
	}
	return plan, err
}
