package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func accountFlags(flags *pflag.FlagSet, settings *sdk.AccountSettings) {
	flags.StringVar(&settings.OwnerID, "owner", "", "the ID of the member who answers for it")
	flags.StringSliceVar(&settings.Scopes, "scopes", nil, "its actions, such as sessions:create,commands:run")
	flags.StringVar(&settings.Tier, "tier", "", "development, assurance or red-team")
	flags.StringSliceVar(&settings.Policies, "policies", nil, "the policies that it may use, or *")
	flags.StringSliceVar(&settings.Secrets, "secrets", nil, "the secrets that it may use, or *")
}

func (a *app) accountCommand() *cobra.Command {
	var settings sdk.AccountSettings
	create := &cobra.Command{
		Use: "new NAME", Short: "Create a service account and print its ID", Args: cobra.ExactArgs(1),
		Long: "Create a service account, with no key yet, and print its ID. By default you own it, and it has\n" +
			"a developer's actions, the development tier, the default policy and no secrets.",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			account, err := client.CreateAccount(ctx, sdk.AccountRequest{Name: args[0], AccountSettings: settings})
			if err != nil {
				return err
			}
			return a.print(account, account.ID)
		}),
	}
	accountFlags(create.Flags(), &settings)

	list := &cobra.Command{
		Use: "ls", Short: "List service accounts", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListAccounts(ctx), "ID\tNAME\tOWNER\tTIER\tCREATED", func(s sdk.ServiceAccount) []any {
				return []any{s.ID, s.Name, s.OwnerID, s.Tier, s.CreatedAt}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show ACCOUNT", Short: "Show a service account", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetAccount(ctx, args[0]))
		}),
	}
	set := &cobra.Command{
		Use: "set ACCOUNT", Short: "Change a service account", Args: cobra.ExactArgs(1),
		Long: "Change what the flags name, and leave the rest. A list is replaced whole; '' empties it.",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.ChangeAccount(ctx, args[0], settings))
		}),
	}
	accountFlags(set.Flags(), &settings)

	remove := a.removeCommand(asPerson, "ACCOUNT", "Delete service accounts, with their keys and tokens", (*sdk.Client).DeleteAccount)
	return group("account", "Manage service accounts", create, list, show, set, remove)
}

func (a *app) keyCommand() *cobra.Command {
	var request sdk.Rotation
	reveal := func(key *sdk.APIKey, err error) error {
		if err != nil {
			return err
		}
		return a.print(key, key.Key)
	}
	create := &cobra.Command{
		Use: "new ACCOUNT", Short: "Create a key and print it once", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return reveal(client.CreateKey(ctx, args[0], request.KeyRequest))
		}),
	}
	rotate := &cobra.Command{
		Use: "rotate KEY_ID", Short: "Replace a key, and print the new one once", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return reveal(client.RotateKey(ctx, args[0], request))
		}),
	}
	for _, cmd := range []*cobra.Command{create, rotate} {
		cmd.Flags().Var(seconds{&request.TTLSeconds}, "ttl", "how long the new key works (default 2160h, or 90 days)")
	}
	rotate.Flags().Var(seconds{&request.GraceSeconds}, "grace", "how long the old key goes on working (default not at all)")

	list := &cobra.Command{
		Use: "ls ACCOUNT", Short: "List a service account's keys", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListKeys(ctx, args[0]), "ID\tHINT\tCREATED\tEXPIRES\tLAST USED", func(k sdk.APIKey) []any {
				return []any{k.ID, k.Hint, k.CreatedAt, k.ExpiresAt, k.LastUsedAt}
			})
		}),
	}
	remove := a.removeCommand(asPerson, "KEY_ID", "Revoke keys, with the tokens that they minted", (*sdk.Client).RevokeKey)
	return group("key", "Manage service accounts' API keys", create, list, rotate, remove)
}
