package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/workers"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// onHost is for the commands that work on a deployment's own files, when its API cannot be used.
type onHost struct{ dataDir, reason string }

func (o *onHost) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.dataDir, "data-dir", dev.DefaultDataDir, "the deployment's")
	cmd.Flags().StringVarP(&o.reason, "reason", "r", "", "why, for the record")
}

// path returns the real path of something that must exist in the data directory.
func (o *onHost) path(name string) (string, error) {
	absolute, errAbs := filepath.Abs(filepath.Join(o.dataDir, name))
	resolved, err := filepath.EvalSymlinks(absolute)
	if err := cmp.Or(errAbs, err); err != nil {
		return "", fmt.Errorf("%w; run this as root, with the deployment's --data-dir", err)
	}
	return resolved, nil
}

func whoIsHere() string {
	machine, _ := os.Hostname()
	current, _ := user.Current()
	return cmp.Or(os.Getenv("SUDO_USER"), cmp.Or(current, &user.User{}).Username, "someone") + "@" + machine
}

func (a *app) workerCommand() *cobra.Command {
	var flags onHost
	halt := &cobra.Command{
		Use: "halt", Short: "Stop every sandbox on this host, with no server (as root)", Args: cobra.NoArgs,
		Long: "Cut off and freeze every sandbox on this host, and take no new ones. Once the server can be\n" +
			"reached, this is recorded as a kill of the worker, which an operator lifts.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := flags.path("worker")
			if err != nil {
				return err
			} else if os.Geteuid() != 0 {
				return errors.New("run this as root")
			}
			frozen, err := workers.Halt(cmd.Context(), host.NewLayout(dir, ""), whoIsHere(), flags.reason)
			return cmp.Or(a.print(map[string][]string{"frozen": append([]string{}, frozen...)},
				append(frozen, fmt.Sprintf("%d sandboxes are frozen", len(frozen)))...), err)
		},
	}
	flags.register(halt)
	list := &cobra.Command{
		Use: "ls", Short: "List workers, as an operator", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListWorkers(ctx), "ID\tNAME\tPOOL\tSESSIONS\tMEMORY MIB\tLEASE ENDS", func(w sdk.Worker) []any {
				return []any{w.ID, w.Name, w.Pool, fmt.Sprint(w.Sessions, "/", w.MaxSessions), fmt.Sprint(w.MemoryMiB, "/", w.MaxMemoryMiB), w.LeaseExpiresAt}
			})
		}),
	}
	return group("worker", "List workers, and halt this host's", list, halt)
}

func (a *app) breakGlassCommand() *cobra.Command {
	var flags onHost
	cmd := &cobra.Command{
		Use: "break-glass --reason TEXT", Short: "Mint an hour's sign-in that needs no identity provider (as root)", Args: cobra.NoArgs,
		Long: "Print a credential for $" + sdk.EnvAPIKey + ". With --tenant it can watch, kill and lift in that tenant, and without, it is\n" +
			"an operator's. Its first use raises a finding in every tenant that it can reach.",
		RunE: func(*cobra.Command, []string) error {
			if strings.TrimSpace(flags.reason) == "" {
				return errors.New("give a --reason, which the tenants will see")
			}
			path, err := flags.path("server/master.key")
			if err != nil {
				return err
			}
			key, err := seal.LoadKey(path)
			if err != nil {
				return err
			}
			token := tenants.MintGlass(key, tenants.Glass{By: whoIsHere(), Reason: text.Clip(flags.reason, 1024), Tenant: *cmp.Or(a.tenant, new(""))})
			return a.print(map[string]string{"token": token}, token)
		},
	}
	flags.register(cmd)
	return cmd
}
