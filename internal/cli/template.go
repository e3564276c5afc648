package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) templateCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls", Short: "List templates, the shipped ones first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListTemplates(ctx), "NAME\tSOURCE\tIMAGE\tSIZE\tCHANGED", func(t sdk.Template) []any {
				return []any{t.Name, sourceOf(t), shortDigest(t.Image), t.SizeBytes, t.UpdatedAt}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show TEMPLATE", Short: "Show a template", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.templateNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetTemplate(ctx, args[0]))
		}),
	}
	var output string
	packages := &cobra.Command{
		Use: "packages TEMPLATE", Short: "Fetch a template's package list, as CycloneDX", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.templateNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return saveTo(output)(client.ListPackages(ctx, args[0]))
		}),
	}
	outputFlag(packages, &output)
	remove := a.removeCommand(asAnyone, "TEMPLATE", "Delete templates; their sessions and snapshots stay", (*sdk.Client).DeleteTemplate)
	remove.ValidArgsFunction = a.templateNames()
	return group("template", "Build and manage what sessions start from", a.buildCommand(), a.buildsCommand(), list, show, packages, a.prefetchCommand(), remove)
}

func (a *app) prefetchCommand() *cobra.Command {
	var request sdk.Prefetch
	cmd := &cobra.Command{
		Use: "prefetch TEMPLATE", Short: "Have workers fetch a template's image before a session needs it",
		Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.templateNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.PrefetchTemplate(ctx, args[0], request))
		}),
	}
	cmd.Flags().IntVar(&request.Workers, "workers", 0, "at most this many (default 4)")
	cmd.Flags().StringVar(&request.Pool, "pool", "", "only in the pool with this `name`")
	return cmd
}

func sourceOf(t sdk.Template) string {
	switch {
	case t.Shipped:
		return "shipped"
	case t.Source.Dockerfile != "":
		return "Dockerfile"
	case t.Source.Archive != "":
		return "archive"
	default:
		return cmp.Or(t.Source.Image, t.Source.SessionID)
	}
}

// shortDigest is enough to tell images apart in a table.
func shortDigest(digest string) string { return text.Clip(digest, len("sha256:")+12) }
