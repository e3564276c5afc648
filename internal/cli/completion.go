package cli

import (
	"cmp"
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// offering completes with the names of what a list yields. A failure only leaves it short.
func offering[Item any](a *app, list func(*sdk.Client, context.Context) iter.Seq2[Item, error], name func(Item) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if client, err := a.client(asAnyone); err == nil {
			all, _ := sdk.Collect(list(client, cmd.Context()))
			for _, item := range all {
				names = append(names, name(item))
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// inTurn has one completion for each argument.
func inTurn(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return each[len(args)](cmd, args, begun)
	}
}

func completeFlags(cmd *cobra.Command, byName map[string]cobra.CompletionFunc) {
	for name, complete := range byName {
		_ = cmd.RegisterFlagCompletionFunc(name, complete)
	}
}

func (a *app) sessionsIn(states ...string) cobra.CompletionFunc {
	return offering(a, func(client *sdk.Client, ctx context.Context) iter.Seq2[sdk.Session, error] {
		return client.ListSessions(ctx, sdk.SessionFilter{States: states})
	}, func(s sdk.Session) string { return s.ID })
}

// completeSessions offers sessions as a command's first argument. A paused one may wake for it.
func (a *app) completeSessions(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
	return inTurn(a.sessionsIn(sdk.StateRunning, sdk.StatePaused))(cmd, args, begun)
}

func (a *app) templateNames() cobra.CompletionFunc {
	return offering(a, (*sdk.Client).ListTemplates, func(t sdk.Template) string { return t.Name })
}

func (a *app) buildIDs() cobra.CompletionFunc {
	return offering(a, func(client *sdk.Client, ctx context.Context) iter.Seq2[sdk.Build, error] {
		return client.ListBuilds(ctx, "")
	}, func(b sdk.Build) string { return cobra.CompletionWithDesc(b.ID, b.Template+", "+b.State) })
}

func (a *app) snapshotNames() cobra.CompletionFunc {
	return offering(a, func(client *sdk.Client, ctx context.Context) iter.Seq2[sdk.Snapshot, error] {
		return client.ListSnapshots(ctx, "")
	}, func(s sdk.Snapshot) string { return cmp.Or(s.Name, s.ID) })
}

func (a *app) volumeNames() cobra.CompletionFunc {
	return offering(a, (*sdk.Client).ListVolumes, func(v sdk.Volume) string { return v.Name })
}
