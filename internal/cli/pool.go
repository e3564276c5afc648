package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) poolCommand() *cobra.Command {
	var settings sdk.PoolSettings
	set := &cobra.Command{
		Use: "set NAME", Short: "Create a pool, or replace its settings", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.PutPool(ctx, args[0], settings))
		}),
	}
	set.Flags().StringSliceVar(&settings.Tiers, "tiers", nil, "development and assurance, or else red-team (default the first two)")
	set.Flags().VarP(pairs{&settings.Labels}, "label", "l", "add a label (repeatable)")
	set.Flags().StringVar(&settings.Tenant, "dedicate", "", "serve only the `tenant` with this name or ID")
	list := &cobra.Command{
		Use: "ls", Short: "List pools", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListPools(ctx), "NAME\tTIERS\tDEDICATED TO\tLABELS", func(p sdk.Pool) []any { return []any{p.Name, p.Tiers, p.Tenant, p.Labels} })
		}),
	}
	remove := a.removeCommand(asPerson, "NAME", "Delete pools that have no workers", (*sdk.Client).DeletePool)
	return group("pool", "Manage pools of workers, as an operator", set, list, remove)
}
