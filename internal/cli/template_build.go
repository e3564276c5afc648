package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type buildFlags struct {
	sdk.BuildRequest
	dir, file, archive string
	detach, quiet      bool
}

func (a *app) buildCommand() *cobra.Command {
	var flags buildFlags
	cmd := &cobra.Command{
		Use: "build NAME [DIRECTORY]", Short: "Make or replace a template, and print its image's digest",
		Long: "Make a template from a directory with a Dockerfile, or from --image, --archive or --session.\n" +
			"One of that name is replaced only if the build succeeds. An interrupt cancels the build.",
		Example: "  bulkhead template build app . --allow pip --start 'python3 app.py' --ready 'curl -fs localhost:8000'\n" +
			"  bulkhead template build tools --image registry.example.com/tools:1 --registry-secret pull\n" +
			"  docker save app | bulkhead template build app --archive -",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: inTurn(a.templateNames(), cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)),
		PreRunE: func(_ *cobra.Command, args []string) error {
			flags.Template, flags.dir = args[0], strings.Join(args[1:], "")
			return flags.check()
		},
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return a.build(ctx, client, flags)
		}),
	}
	flags.register(cmd.Flags())
	completeFlags(cmd, map[string]cobra.CompletionFunc{"session": a.sessionsIn(sdk.StateRunning)})
	return cmd
}

func (b *buildFlags) register(flags *pflag.FlagSet) {
	flags.VarP(filled{&b.file}, "file", "f", "the Dockerfile, or - for standard input (default DIRECTORY/Dockerfile)")
	flags.Var(filled{&b.Image}, "image", "take a registry's image, by tag or digest")
	flags.Var(filled{&b.archive}, "archive", "take a tar `file` from docker save or of an OCI layout, or - for standard input")
	flags.Var(filled{&b.SessionID}, "session", "take the files of the running session with this `ID`")
	flags.Var(filled{&b.RegistrySecret}, "registry-secret", "the `secret` that holds user:password, for --image or FROM")
	flags.Var(pairs{&b.Args}, "build-arg", "set an ARG, which is recorded and so no place for a secret (repeatable)")
	flags.Var(filled{&b.Policy}, "policy", "run the steps under the stored policy with this `name` (default no egress)")
	flags.StringSliceVar(&b.Allow, "allow", nil, "allow the steps a `preset` such as pip, or all HTTPS to a host (repeatable)")
	flags.BoolVar(&b.NoCache, "no-cache", false, "run every step again")
	flags.StringVar(&b.StartCommand, "start", "", "a `command` that each session starts in the background")
	flags.StringVar(&b.ReadyCommand, "ready", "", "a `command` that must succeed before a session counts as running")
	flags.Var(seconds{&b.ReadyTimeoutSeconds}, "ready-timeout", "how long --ready is tried (default 60s)")
	flags.Float64Var(&b.CPUs, "cpus", 0, "its sessions' default CPUs")
	flags.Int64Var(&b.MemoryMiB, "memory", 0, "its sessions' default memory in MiB")
	flags.Int64Var(&b.DiskMiB, "disk", 0, "its sessions' default disk in MiB")
	flags.Int64Var(&b.Processes, "processes", 0, "its sessions' default processes and threads")
	flags.BoolVarP(&b.detach, "detach", "d", false, "print the build's ID, and leave it running")
	flags.BoolVarP(&b.quiet, "quiet", "q", false, "do not show the log")
}

// check comes before any upload, which can be long.
func (b *buildFlags) check() error {
	dockerfile := cmp.Or(b.dir, b.file)
	sources := slices.DeleteFunc([]string{dockerfile, b.Image, b.archive, b.SessionID}, func(source string) bool { return source == "" })
	switch {
	case len(sources) != 1:
		return errors.New("give one source: a directory with a Dockerfile, --image, --archive or --session")
	case dockerfile == "" && (len(b.Args) > 0 || len(b.Allow) > 0 || b.Policy != ""):
		return errors.New("--build-arg, --policy and --allow are only for a Dockerfile")
	case namesPolicyFile(b.Policy):
		return errors.New("--policy: a build takes a stored policy's name; store the file with `bulkhead policy set`")
	}
	return nil
}

// upload sends what is on this machine, and names it in the request.
func (b *buildFlags) upload(ctx context.Context, client *sdk.Client) (err error) {
	if b.archive != "" {
		b.Archive, err = uploadArchive(ctx, client, b.archive)
		return err
	} else if b.dir == "" && b.file == "" {
		return nil
	}
	source, err := readBuildSource(b.dir, b.file)
	if err != nil {
		return err
	}
	if b.Dockerfile = source.dockerfile; source.copies() {
		b.Context, err = uploadContext(ctx, client, source)
	}
	return err
}

func uploadArchive(ctx context.Context, client *sdk.Client, name string) (digest string, err error) {
	archive := os.Stdin
	if name != "-" {
		if archive, err = os.Open(name); err != nil {
			return "", fmt.Errorf("--archive: %w", err)
		}
		defer archive.Close()
	}
	if info, err := archive.Stat(); err == nil && info.IsDir() {
		return "", fmt.Errorf("--archive: %s is a directory; pack it with tar first", name)
	}
	stored, err := client.Upload(ctx, archive)
	if err != nil {
		return "", err
	}
	return stored.Digest, nil
}

func uploadContext(ctx context.Context, client *sdk.Client, source *buildSource) (digest string, _ error) {
	archive, packing := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := source.pack(packing)
		packed <- err
		packing.CloseWithError(err)
	}()
	stored, err := client.Upload(ctx, archive)
	_ = archive.Close()
	// A file that cannot be read would otherwise look like a fault of the network.
	if err := <-packed; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return "", fmt.Errorf("%w; if the build does not need it, list it in .dockerignore", err)
	}
	if err != nil {
		return "", err
	}
	return stored.Digest, nil
}

func (a *app) build(ctx context.Context, client *sdk.Client, flags buildFlags) error {
	if err := flags.upload(ctx, client); err != nil {
		return err
	}
	started, err := client.StartBuild(ctx, flags.BuildRequest)
	if err != nil {
		return err
	} else if flags.detach {
		return a.print(started, started.ID)
	}
	var log io.Writer = visibleLog{os.Stderr}
	if flags.quiet {
		log = io.Discard
	}
	finished, err := followBuild(ctx, client, started.ID, log)
	switch {
	case err == nil:
		return a.print(finished, finished.Image)
	case ctx.Err() != nil:
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		if err := client.CancelBuild(cleanUp, started.ID); err != nil {
			note("%s is left running: %v", started.ID, err)
		}
	case finished == nil:
		note("the build may still be running; see `bulkhead template builds log %s`", started.ID)
	}
	return err
}
