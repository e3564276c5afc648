package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	// runTimeout is a run's life when the command has no timeout of its own.
	runTimeout = time.Hour
	// transferTime is added for --in and --out.
	transferTime = 10 * time.Minute
	// runIdleTimeout ends a session whose CLI was killed, once its command is done.
	runIdleTimeout = 2 * time.Minute
)

type runFlags struct {
	commandFlags
	session         sdk.SessionRequest
	inputs, outputs []string
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use: "run [flags] [--] COMMAND...", Short: "Run one command in a new session",
		Long: "Run one command in a new session, stream its output, and exit with its status.\n\n" +
			"A path below the current directory has the same relative path in the sandbox's working\n" +
			"directory. Any other path goes by its last element there.",
		Example: "  bulkhead run -- python3 -c 'print(6*7)'\n  bulkhead run --allow pip --in data.csv --out plot.png -- python3 -c '...'",
		Args:    cobra.MinimumNArgs(1), Annotations: passesStatusOn,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, argv []string) error {
			return a.run(ctx, client, flags, argv)
		}),
	}
	flags.register(cmd.Flags())
	a.sessionFlags(cmd, &flags.session)
	cmd.Flags().Lookup("user").Usage = "the account to run as (default the image's)"
	cmd.Flags().Lookup("on-idle").Usage = "end or pause the session, should this program be killed (default end)"
	cmd.Flags().StringArrayVar(&flags.inputs, "in", nil, "copy this file or directory in first (repeatable)")
	cmd.Flags().StringArrayVar(&flags.outputs, "out", nil, "copy this file or directory out afterwards (repeatable)")
	return cmd
}

func (a *app) run(ctx context.Context, client *sdk.Client, flags runFlags, argv []string) error {
	for _, input := range flags.inputs {
		if _, err := os.Stat(input); err != nil {
			return fmt.Errorf("--in: %w", err)
		}
	}
	session, err := flags.createSession(ctx, client)
	if err != nil {
		return err
	}
	defer release(ctx, client, session.ID)

	noteAuditMode(session)
	files := client.Files(session.ID).AsUser(flags.User)
	for _, input := range flags.inputs {
		if err := upload(ctx, files, input, flags.inSandbox(input)); err != nil {
			return fmt.Errorf("--in %s: %w", input, err)
		}
	}
	outcome := a.execute(ctx, client, session.ID, flags.request(argv))
	if _, exited := errors.AsType[exitStatus](outcome); outcome != nil && !exited {
		return outcome
	}
	noteDenials(ctx, client, session.ID, flags.session.Policy+flags.session.PolicyDocument != "")
	// Outputs are fetched even after a failure, which they often explain.
	for _, output := range flags.outputs {
		if err := download(ctx, files, flags.inSandbox(output), output); err != nil {
			note("--out %s: %v", output, err)
			outcome = cmp.Or(outcome, error(exitStatus(exitBulkhead)))
		}
	}
	return outcome
}

func (f runFlags) createSession(ctx context.Context, client *sdk.Client) (*sdk.Session, error) {
	f.session.TimeoutSeconds = sdk.Seconds(cmp.Or(f.timeout, runTimeout) + transferTime)
	f.session.IdleTimeoutSeconds = sdk.Seconds(runIdleTimeout)
	if f.session.Snapshot == "" { // whose processes keep the account that they have
		f.session.User = f.User
	}
	session, err := client.CreateSession(ctx, f.session)
	// Beyond the command's own timeout the length was our choice, so a shorter one will do.
	if problem, refused := errors.AsType[*sdk.Problem](err); refused && problem.Quota != nil &&
		problem.Quota.Name == "max_session_seconds" && problem.Quota.Limit >= max(f.timeout.Seconds(), 1) {
		f.session.TimeoutSeconds = int64(problem.Quota.Limit)
		session, err = client.CreateSession(ctx, f.session)
	}
	if err != nil {
		return nil, err
	}
	return awaitTurn(ctx, client, session)
}

func (f runFlags) inSandbox(local string) string {
	if !filepath.IsLocal(local) {
		absolute, _ := filepath.Abs(local)
		local = filepath.Base(absolute)
	}
	// The dot keeps a name that begins with ~ from meaning the home directory.
	return cmp.Or(f.Cwd, ".") + "/" + filepath.Clean(local)
}

// release ends a session that the command made for itself.
func release(ctx context.Context, client *sdk.Client, id string) {
	if quarantined, err := client.ReleaseSession(ctx, id); quarantined {
		note("%s is left in quarantine", id)
	} else if err != nil {
		note("%s is left to time out: %v", id, err)
	}
}
