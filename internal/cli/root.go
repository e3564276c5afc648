// Package cli is the bulkhead command. Everything that talks to a server goes
// through the SDK.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/version"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// exitStatus ends the program with that status, and nothing more to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// The statuses of run, exec and shell that are not the command's own, as in
// timeout(1) and the shell.
const (
	exitTimedOut    = 124
	exitBulkhead    = 125
	exitNoProgram   = 127
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

// passesStatusOn marks the commands that exit with the status of a sandboxed one.
var passesStatusOn = map[string]string{"passes-status-on": "true"}

// app holds what all commands share.
type app struct {
	json bool
	// tenant is nil unless --tenant was given. An empty one overrides the defaults.
	tenant *string
}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	// With SIGPIPE caught, a closed pipe is an error that leaves time to clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stops := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		stops = append(stops, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stops...)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal is not caught

	a := &app{}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.Is(err, errOutputClosed):
		return exitBrokenPipe
	}
	a.printError(err)
	switch {
	case len(cmd.Annotations) == 0:
		return 1
	case sdk.HasCode(err, sdk.CodeProgramNotFound):
		return exitNoProgram
	default:
		return exitBulkhead
	}
}

// Commands returns the whole tree, for what inspects it.
func Commands() *cobra.Command { return new(app).rootCommand() }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "bulkhead",
		Short: "Sandboxes for AI agents",
		Long: "Bulkhead runs untrusted code in gVisor sandboxes.\n\nCommands call the server at $" + sdk.EnvURL +
			" with $" + sdk.EnvAPIKey + ", or else the one\nof `bulkhead login`, or else a local `bulkhead dev`.",
		Version: version.Version, SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results and errors as JSON")
	root.PersistentFlags().Func("tenant", "act in the tenant with this `name` or ID (default $"+sdk.EnvTenant+", or the login's)",
		func(tenant string) error { a.tenant = &tenant; return nil })
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	section("Sandboxes", a.runCommand(), a.sessionCommand(), a.execCommand(), a.shellCommand(), a.codeCommand(), a.contextCommand(), a.mcpCommand(),
		a.copyCommand(), a.processCommand(), a.fileCommand(), a.portForwardCommand(), a.cdpCommand(), a.linkCommand())
	section("Templates and state", a.templateCommand(), a.snapshotCommand(), a.volumeCommand())
	section("Egress", a.policyCommand(), a.secretCommand(), a.applyCommand())
	section("Oversight", a.approvalsCommand(), a.killCommand(), a.assureCommand())
	section("Evidence", a.logsCommand(), a.replayCommand(), a.evidenceCommand(), a.findingCommand(), a.artifactCommand(), a.webhookCommand())
	section("Tasks and usage", a.taskCommand(), a.tokenCommand(), a.quotaCommand(), a.usageCommand())
	section("Access", a.loginCommand(), a.logoutCommand(), a.whoamiCommand(), a.tenantCommand(), a.memberCommand(),
		a.invitationCommand(), a.accountCommand(), a.keyCommand(), a.issuerCommand())
	section("Operating", a.devCommand(), a.serverCommand(), a.workerCommand(), a.poolCommand(), a.doctorCommand(), a.breakGlassCommand())
	root.AddCommand(containerdCommand())
	return root
}

// group returns a command that only holds others. An unknown one is an error.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	parent.AddCommand(commands...)
	return parent
}

// action is the body of a command that calls the server.
type action func(ctx context.Context, client *sdk.Client, args []string) error

func (a *app) withClient(act action) func(*cobra.Command, []string) error {
	return a.calling(asAnyone, act)
}

// withPerson is withClient for what a dev's service account may not do.
func (a *app) withPerson(act action) func(*cobra.Command, []string) error {
	return a.calling(asPerson, act)
}

func (a *app) calling(as caller, act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := a.client(as)
		if err != nil {
			return err
		}
		return act(cmd.Context(), client, args)
	}
}

// removeEach goes on after a failure, and prints what it has removed.
func (a *app) removeEach(ctx context.Context, ids []string, remove func(context.Context, string) error) (failures error) {
	deleted := sdk.Deleted{IDs: []string{}}
	for _, id := range ids {
		if err := remove(ctx, id); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", id, err))
		} else {
			deleted.IDs = append(deleted.IDs, id)
		}
	}
	return errors.Join(failures, a.print(deleted, deleted.IDs...))
}

func (a *app) removeCommand(as caller, what, short string, remove func(*sdk.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: "rm " + what + "...", Short: short, Args: cobra.MinimumNArgs(1),
		RunE: a.calling(as, func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.removeEach(ctx, args, func(ctx context.Context, id string) error { return remove(client, ctx, id) })
		}),
	}
}
