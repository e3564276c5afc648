package cli

import (
	"context"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) fileCommand() *cobra.Command {
	var user string
	var recursive bool
	onFiles := func(use, short string, paths int, act func(context.Context, sdk.Files, []string) error) *cobra.Command {
		return &cobra.Command{
			Use: use, Short: short, Args: cobra.ExactArgs(1 + paths), ValidArgsFunction: a.completeSessions,
			RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
				return act(ctx, client.Files(args[0]).AsUser(user), args[1:])
			}),
		}
	}
	quietly := func(info *sdk.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return a.print(info)
	}
	remove := onFiles("rm SESSION PATH", "Remove a path", 1, func(ctx context.Context, files sdk.Files, paths []string) error {
		return files.Remove(ctx, paths[0], recursive)
	})
	remove.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove a directory with all that is in it")
	watch := onFiles("watch SESSION PATH", "Print changes in a directory", 1, func(ctx context.Context, files sdk.Files, paths []string) error {
		return a.watch(ctx, files, paths[0], recursive)
	})
	watch.Flags().BoolVarP(&recursive, "recursive", "r", false, "watch the directories below it too")

	cmd := group("file", "List, move, remove and watch a session's files",
		onFiles("ls SESSION PATH", "List a directory", 1, func(ctx context.Context, files sdk.Files, paths []string) error {
			return printTable(a, files.List(ctx, paths[0]), "TYPE\tMODE\tSIZE\tMODIFIED\tNAME", func(f sdk.FileInfo) []any {
				return []any{f.Type, f.Mode, f.Size, f.ModifiedAt, f.Name}
			})
		}),
		onFiles("stat SESSION PATH", "Describe a path", 1, func(ctx context.Context, files sdk.Files, paths []string) error {
			return a.show(files.Stat(ctx, paths[0]))
		}),
		onFiles("mkdir SESSION PATH", "Make a directory and its parents", 1, func(ctx context.Context, files sdk.Files, paths []string) error {
			return quietly(files.Mkdir(ctx, paths[0]))
		}),
		onFiles("mv SESSION FROM TO", "Rename a path", 2, func(ctx context.Context, files sdk.Files, paths []string) error {
			return quietly(files.Move(ctx, paths[0], paths[1]))
		}),
		remove, watch)
	cmd.PersistentFlags().StringVarP(&user, "user", "u", "", "the account whose permissions apply (needs a session with --root)")
	return cmd
}

func (a *app) watch(ctx context.Context, files sdk.Files, path string, recursive bool) error {
	watcher, err := files.Watch(ctx, path, recursive)
	if err != nil {
		return err
	}
	defer watcher.Close()
	for err == nil {
		var event sdk.FileEvent
		if event, err = watcher.Next(); err == nil && a.json {
			err = json.NewEncoder(jsonOut).Encode(event)
		} else if err == nil {
			err = a.print(nil, event.Type+" "+event.Path)
		}
	}
	return err
}
