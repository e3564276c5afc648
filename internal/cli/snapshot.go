package cli

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) snapshotCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls [SESSION]", Short: "List snapshots, newest first", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListSnapshots(ctx, strings.Join(args, "")), "ID\tNAME\tSESSION\tHOLDS\tSIZE\tCREATED\tEXPIRES", func(s sdk.Snapshot) []any {
				holds := map[bool]string{true: "disk", false: "disk,memory"}[s.DiskOnly] + map[bool]string{true: " (QUARANTINED)"}[s.Quarantined]
				return []any{s.ID, s.Name, s.SessionID, holds, s.SizeBytes, s.CreatedAt, s.ExpiresAt}
			})
		}),
	}
	show := &cobra.Command{
		Use: "show SNAPSHOT", Short: "Show a snapshot", Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.snapshotNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.GetSnapshot(ctx, args[0]))
		}),
	}
	changes := &cobra.Command{
		Use: "changes SNAPSHOT", Short: "List what a snapshot has added to its template, changed or deleted",
		Args: cobra.ExactArgs(1), ValidArgsFunction: inTurn(a.snapshotNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			return printTable(a, client.ListChangedFiles(ctx, args[0]), "TYPE\tMODE\tOWNER\tSIZE\tMODIFIED\tPATH", changeRow)
		}),
	}
	var output string
	get := &cobra.Command{
		Use: "get SNAPSHOT PATH", Short: "Fetch a file that a snapshot has added or changed", Args: cobra.ExactArgs(2), ValidArgsFunction: inTurn(a.snapshotNames()),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if !path.IsAbs(args[1]) {
				return fmt.Errorf("%q is not an absolute path, as `bulkhead snapshot changes` lists them", args[1])
			}
			return saveTo(output)(client.ReadChangedFile(ctx, args[0], args[1]))
		}),
	}
	outputFlag(get, &output)
	remove := a.removeCommand(asAnyone, "SNAPSHOT", "Erase snapshots", (*sdk.Client).DeleteSnapshot)
	remove.ValidArgsFunction = a.snapshotNames()
	return group("snapshot", "Keep a session's state, and look into it", a.snapshotNew(), list, show, changes, get, remove)
}

func (a *app) snapshotNew() *cobra.Command {
	var request sdk.SnapshotRequest
	cmd := &cobra.Command{
		Use: "new SESSION [NAME]", Short: "Take a snapshot of a running, paused or quarantined session, and print its ID",
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: inTurn(a.sessionsIn(sdk.StateRunning, sdk.StatePaused, sdk.StateQuarantined)),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Name = strings.Join(args[1:], "")
			snapshot, err := client.CreateSnapshot(ctx, args[0], request)
			if err != nil {
				return err
			}
			return a.print(snapshot, snapshot.ID)
		}),
	}
	cmd.Flags().BoolVar(&request.DiskOnly, "disk-only", false, "keep its files, and not its processes")
	cmd.Flags().Var(seconds{&request.KeepSeconds}, "keep", "erase it after this long (default never)")
	return cmd
}

func changeRow(f sdk.ChangedFile) []any {
	kind, name := f.Type, f.Path
	switch {
	case kind == "deleted":
		return []any{kind, "", "", "", "", name}
	case f.Replaced:
		kind += " (replaced)"
	case kind == sdk.TypeSymlink:
		name += " -> " + f.LinkTarget
	}
	return []any{kind, f.Mode, fmt.Sprintf("%d:%d", f.UID, f.GID), f.Size, f.ModifiedAt, name}
}
