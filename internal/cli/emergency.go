package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/workers"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// onHost is for the commands that work on a deployment's own files, when its API cannot be used.
type onHost struct {
	machineFlags
	reason string
}

func (o *onHost) register(cmd *cobra.Command, part string) {
	o.machineFlags.register(cmd, likelyDataDir(part))
	cmd.Flags().StringVarP(&o.reason, "reason", "r", "", "why, for the record")
}

const hostAdvice = "%w; run this as root, with the deployment's --data-dir or --config"

// workerDir is found even if the configuration cannot be read, which must not stand in the way of a halt.
func (o *onHost) workerDir() (string, error) {
	options, _ := o.load()
	absolute, errAbs := filepath.Abs(filepath.Join(cmp.Or(o.dataDir, options.DataDir, o.defaultDir), "worker"))
	resolved, err := filepath.EvalSymlinks(absolute)
	if err := cmp.Or(errAbs, err); err != nil {
		return "", fmt.Errorf(hostAdvice, err)
	}
	return resolved, nil
}

func whoIsHere() string {
	machine, _ := os.Hostname()
	current, _ := user.Current()
	return cmp.Or(os.Getenv("SUDO_USER"), cmp.Or(current, &user.User{}).Username, "someone") + "@" + machine
}

func (a *app) haltCommand() *cobra.Command {
	var flags onHost
	halt := &cobra.Command{
		Use: "halt", Short: "Stop every sandbox on this host, with no server (as root)", Args: cobra.NoArgs,
		Long: "Cut off and freeze every sandbox on this host, and take no new ones. Once the server can be\n" +
			"reached, this is recorded as a kill of the worker, which an operator lifts.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := flags.workerDir()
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
	flags.register(halt, "worker")
	return halt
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
			options, err := flags.load()
			if err != nil {
				return err
			}
			key, err := options.MasterKeys()
			if err != nil {
				return fmt.Errorf(hostAdvice, err)
			}
			token := tenants.MintGlass(key, tenants.Glass{By: whoIsHere(), Reason: text.Clip(flags.reason, 1024), Tenant: *cmp.Or(a.tenant, new(""))})
			return a.print(map[string]string{"token": token}, token)
		},
	}
	flags.register(cmd, "server")
	return cmd
}
