package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/internal/daemon"
	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
	"github.com/bulkhead-sandbox/bulkhead/workers/doctor"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// machineFlags say which deployment on this machine is meant.
type machineFlags struct{ dataDir, configPath, defaultDir string }

func (m *machineFlags) register(cmd *cobra.Command, defaultDir string) {
	m.defaultDir = defaultDir
	cmd.Flags().StringVar(&m.dataDir, "data-dir", "", "the `directory` that it keeps its files in (default "+defaultDir+")")
	cmd.Flags().StringVar(&m.configPath, "config", "", "a configuration `file` (default $"+configVariable+")")
}

const configVariable = "BULKHEAD_CONFIG"

func (m *machineFlags) load() (options daemon.Options, err error) {
	if options.Config, err = config.Load(cmp.Or(m.configPath, os.Getenv(configVariable))); err != nil {
		return options, err
	}
	options.Logger = options.Log.Open()
	options.DataDir, err = filepath.Abs(cmp.Or(m.dataDir, options.DataDir, m.defaultDir))
	return options, err
}

// likelyDataDir is for a command that works on either kind of deployment: that of a server or a worker if it has this part, or else dev's.
func likelyDataDir(part string) string {
	if _, err := os.Stat(filepath.Join(daemon.DefaultDataDir, part)); err == nil {
		return daemon.DefaultDataDir
	}
	return dev.DefaultDataDir
}

func examine(ctx context.Context, options daemon.Options) []doctor.Finding {
	runtime, _ := host.FindRuntime(options.Worker.RuntimeDir) // the checks say what is missing
	return doctor.Run(ctx, doctor.Target{DataDir: options.DataDir, Runtime: runtime, Containerd: options.Worker.Containerd})
}

func requireHealthy(ctx context.Context, options daemon.Options) error {
	if findings := examine(ctx, options); !doctor.Healthy(findings) {
		printFindings(os.Stderr, slices.DeleteFunc(findings, func(f doctor.Finding) bool { return f.Status != doctor.Failed }))
		return exitStatus(1)
	}
	return nil
}

func (a *app) devCommand() *cobra.Command {
	var machine machineFlags
	var listen string
	var verbose bool
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a server and a worker in one process (as root)", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := machine.load()
			if err != nil {
				return err
			} else if err := requireHealthy(cmd.Context(), options); err != nil {
				return err
			}
			if options.Listen, options.Log.Format = cmp.Or(listen, options.Listen), cmp.Or(options.Log.Format, "text"); verbose {
				options.Log.Level = slog.LevelDebug
			}
			options.Logger = options.Log.Open()
			return dev.Run(cmd.Context(), options, os.Stdout)
		},
	}
	machine.register(cmd, dev.DefaultDataDir)
	cmd.Flags().StringVar(&listen, "listen", "", "the address to serve on (default "+daemon.DefaultListen+", or a free port if that is taken)")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log each step of each create")
	return cmd
}

func (a *app) doctorCommand() *cobra.Command {
	var machine machineFlags
	var runsc string
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check that this machine can run sandboxes", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := machine.load()
			if err != nil {
				return err
			}
			var findings []doctor.Finding
			if runsc != "" {
				findings = doctor.Runsc(cmd.Context(), runsc)
			} else {
				findings = examine(cmd.Context(), options)
			}
			if !a.json {
				printFindings(os.Stdout, findings)
			}
			if err := a.print(findings); err != nil || doctor.Healthy(findings) {
				return err
			}
			return exitStatus(1)
		},
	}
	machine.register(cmd, likelyDataDir("worker"))
	cmd.Flags().StringVar(&runsc, "runsc", "", "check only this gVisor binary")
	return cmd
}

func printFindings(out io.Writer, findings []doctor.Finding) {
	for _, finding := range findings {
		fmt.Fprintf(out, "%-10s  %-14s  %s\n", finding.Status, finding.Check, visible(finding.Detail))
		if finding.Remedy != "" {
			fmt.Fprintf(out, "%28s%s\n", "", finding.Remedy)
		}
	}
}

func containerdCommand() *cobra.Command {
	return &cobra.Command{
		Use: containerd.Subcommand, Short: "The built-in containerd", Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			// containerd handles signals itself.
			return containerd.Main(context.WithoutCancel(cmd.Context()), args)
		},
	}
}
