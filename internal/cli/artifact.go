package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) artifactCommand() *cobra.Command {
	var request sdk.ArtifactRequest
	create := &cobra.Command{
		Use: "new SESSION PATH", Short: "Store a file outside its sandbox, and print its digest", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Path = args[1]
			artifact, err := client.CreateArtifact(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.print(artifact, artifact.Digest)
		}),
	}
	create.Flags().BoolVar(&request.Archive, "archive", false, "take a directory, as tar")
	create.Flags().StringVarP(&request.User, "user", "u", "", "the account whose permissions apply (needs a session with --root)")
	var filter sdk.ArtifactFilter
	list := &cobra.Command{
		Use: "ls", Short: "List artifacts, newest first", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListArtifacts(ctx, filter), "ID\tSESSION\tCREATED\tSIZE\tDIGEST\tNAME", func(f sdk.Artifact) []any {
				return []any{f.ID, f.SessionID, f.CreatedAt, f.Size, f.Digest, f.Name}
			})
		}),
	}
	scopeFlags(list, &filter.SessionID, &filter.TaskID)
	show := &cobra.Command{
		Use: "show ID|DIGEST", Short: "Describe an artifact", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetArtifact(ctx, args[0]))
		}),
	}
	var output string
	get := &cobra.Command{
		Use: "get ID|DIGEST", Short: "Fetch an artifact", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return saveTo(output)(client.ReadArtifact(ctx, args[0]))
		}),
	}
	outputFlag(get, &output)
	return group("artifact", "Keep files that outlive their sandbox", create, list, show, get, a.removeCommand(asPerson, "ID", "Erase artifacts", (*sdk.Client).DeleteArtifact))
}
