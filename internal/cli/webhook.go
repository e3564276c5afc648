package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) webhookCommand() *cobra.Command {
	var request sdk.WebhookRequest
	create := &cobra.Command{
		Use: "new URL", Short: "Send what is recorded from now on to a URL, and print the signing secret", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.URL = args[0]
			return a.show(client.CreateWebhook(ctx, request))
		}),
	}
	create.Flags().StringVar(&request.Sends, "sends", "", "records, ocsf, checkpoints or slack (default records)")
	create.Flags().StringSliceVar(&request.Types, "type", nil, "only this type of record, or family (repeatable)")
	list := &cobra.Command{
		Use: "ls", Short: "List webhooks with the state of their deliveries", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListWebhooks(ctx), "ID\tURL\tSENDS\tTYPES\tDELIVERED\tFAILURES\tLAST ERROR", func(w sdk.Webhook) []any {
				return []any{w.ID, w.URL, w.Sends, w.Types, w.Delivered, w.Failures, w.LastError}
			})
		}),
	}
	return group("webhook", "Send evidence or checkpoints elsewhere", create, list, a.removeCommand(asPerson, "WEBHOOK", "Delete webhooks", (*sdk.Client).DeleteWebhook))
}
