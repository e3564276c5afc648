package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// quotaFlags are named as the API's fields, which is how a refusal names them.
func quotaFlags(flags *pflag.FlagSet, quota *sdk.Quota) {
	flags.Var(bound[int64]{&quota.MaxSessions}, "max-sessions", "sessions at once")
	flags.Var(bound[float64]{&quota.MaxCPUs}, "max-cpus", "CPUs of all sessions at once")
	flags.Var(bound[int64]{&quota.MaxMemoryMiB}, "max-memory-mib", "memory of all sessions at once")
	flags.Var(bound[int64]{&quota.MaxDiskMiB}, "max-disk-mib", "disk of all sessions at once")
	flags.Var(bound[int64]{&quota.MaxStoredBytes}, "max-stored-bytes", "commands and their output, while they are kept")
	flags.Var(bound[int64]{&quota.MaxStateBytes}, "max-state-bytes", "snapshots, paused sessions, volumes, built images and uploads")
	flags.Var(bound[int64]{&quota.MaxSessionSeconds}, "max-session-seconds", "one session's whole life")
	flags.Var(bound[int64]{&quota.CreatesPerMinute}, "creates-per-minute", "new sessions")
	flags.Var(bound[int64]{&quota.RequestsPerMinute}, "requests-per-minute", "calls of the API")
}

// replacesQuota gives a command the quota flags, and keeps it from lifting every
// bound just because none was named.
func replacesQuota(cmd *cobra.Command, quota *sdk.Quota) {
	cmd.Long = cmd.Short + ".\n\nA bound that is left out is lifted, even if it was set before. A bound of 0 allows nothing."
	quotaFlags(cmd.Flags(), quota)
	none := cmd.Flags().Bool("none", false, "lift every bound")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *none != (*quota == sdk.Quota{}) {
			return errors.New("give bounds such as --max-sessions, or --none, but not both")
		}
		return nil
	}
}

func (a *app) quotaCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls", Short: "List quotas, as used/bound", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListQuotas(ctx),
				"SCOPE\tSUBJECT\tSESSIONS\tCPUS\tMEMORY MIB\tDISK MIB\tSTORED BYTES\tSTATE BYTES\tSESSION SECONDS\tCREATES/MIN\tREQUESTS/MIN", quotaRow)
		}),
	}
	var request sdk.QuotaRequest
	set := &cobra.Command{
		Use: "set account|customer SUBJECT", Short: "Replace a service account's or a customer's whole quota", Args: cobra.ExactArgs(2),
		Example: "  bulkhead quota set account ci --max-sessions 10 --max-cpus 16\n" +
			"  bulkhead quota set customer '*' --max-sessions 2    # each that has no quota of its own",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Scope, request.Subject = args[0], args[1]
			if err := client.SetQuota(ctx, request); err != nil {
				return err
			}
			return a.print(request)
		}),
	}
	replacesQuota(set, &request.Quota)
	return group("quota", "List and delegate quotas", list, set)
}

func quotaRow(status sdk.QuotaStatus) []any {
	quota, used := status.Quota, status.Used
	of := func(used, limit any) string { return cell(used) + "/" + cell(limit) }
	return []any{
		status.Scope, status.Subject, of(used.Sessions, quota.MaxSessions), of(used.CPUs, quota.MaxCPUs),
		of(used.MemoryMiB, quota.MaxMemoryMiB), of(used.DiskMiB, quota.MaxDiskMiB), of(used.StoredBytes, quota.MaxStoredBytes),
		of(used.StateBytes, quota.MaxStateBytes), quota.MaxSessionSeconds, quota.CreatesPerMinute, quota.RequestsPerMinute,
	}
}
