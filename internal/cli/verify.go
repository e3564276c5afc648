package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) exportCommand() *cobra.Command {
	var scope sdk.ExportScope
	var output, since string
	cmd := &cobra.Command{
		Use: "export -o FILE", Short: "Export the tenant's evidence, or a task's or a session's", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if since != "" {
				saved, err := bounded.ReadFile(since, 1)
				_, tree, errParse := proof.ParseCheckpoint(saved)
				if scope.SinceSize = tree.N; cmp.Or(err, errParse) != nil {
					return fmt.Errorf("--since %s: %w", since, cmp.Or(err, errParse))
				}
			}
			return saveTo(output)(client.ExportEvidence(ctx, scope))
		}),
	}
	scopeFlags(cmd, &scope.SessionID, &scope.TaskID)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the tar `file` to write, or - for standard output")
	cmd.Flags().StringVar(&since, "since", "", "make a partial export checkable against the checkpoint in this `file`")
	_ = cmd.MarkFlagRequired("output")
	return cmd
}

// keyFlag returns the function that gives the key itself, though a file may have been named.
func keyFlag(cmd *cobra.Command) func() string {
	key := cmd.Flags().String("key", "", "the verifier `key`, or a file that holds it")
	_ = cmd.MarkFlagRequired("key")
	return func() string {
		if saved, err := bounded.ReadFile(*key, 1); err == nil {
			return string(saved)
		}
		return *key
	}
}

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify --key KEY FILE", Short: "Check an export, offline", Args: cobra.ExactArgs(1),
		Long: "Check an export against a verifier key, with no server. It exits with 0 only if the export is whole,\nand else names the first bad record.",
	}
	key, since := keyFlag(cmd), cmd.Flags().String("since", "", "also check that the log extends the checkpoint in this `file`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		report, err := verifyFile(args[0], key(), *since)
		if err != nil {
			return fmt.Errorf("%s does not verify: %w", args[0], err)
		}
		lines := []string{fmt.Sprintf("Verified %d records of %s, in a log of %d with root %s.",
			report.Records, cmp.Or(report.SessionID, report.TaskID, report.Origin), report.Size, report.Root)}
		say := func(when bool, format string, args ...any) {
			if when {
				lines = append(lines, fmt.Sprintf(format, args...))
			}
		}
		say(report.Since != nil, "The log extends the earlier checkpoint of %d records.", *cmp.Or(report.Since, new(int64)))
		say(report.Erased > 0, "%d payloads were erased, and the log records that.", report.Erased)
		say(report.Gaps > 0, "%d gap records say that events were lost before they reached the log.", report.Gaps)
		say(report.Open != nil, "Not sealed yet, so more may follow: %s.", strings.Join(report.Open, ", "))
		return a.print(report, lines...)
	}
	return cmd
}

func verifyFile(path, key, since string) (_ *proof.Report, err error) {
	var earlier []byte
	if since != "" {
		if earlier, err = bounded.ReadFile(since, 1); err != nil {
			return nil, err
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errors.New("it must be a plain file, since it is read more than once"))
	}
	return proof.Verify(io.NewSectionReader(file, 0, info.Size()), key, earlier)
}

func (a *app) signingKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "key", Short: "Print the verifier key", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			keys, err := sdk.Collect(client.ListSigningKeys(ctx))
			if len(keys) == 0 {
				return err
			}
			return a.print(keys[0], keys[0].Verifier)
		}),
	}
	cmd.AddCommand(&cobra.Command{
		Use: "ls", Short: "List every key that has signed", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListSigningKeys(ctx), "CREATED\tCURRENT\tVERIFIER", func(k sdk.SigningKey) []any {
				return []any{k.CreatedAt, k.Current, k.Verifier}
			})
		}),
	}, &cobra.Command{
		Use: "rotate", Short: "Replace the signing key, and print the new verifier key", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			key, err := client.RotateSigningKey(ctx)
			if err != nil {
				return err
			}
			return a.print(key, key.Verifier)
		}),
	})
	return cmd
}

func (a *app) checkpointCommand() *cobra.Command {
	return &cobra.Command{
		Use: "checkpoint", Short: "Print a signed checkpoint, to keep somewhere else", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			checkpoint, err := client.GetCheckpoint(ctx)
			if err != nil {
				return err
			}
			return a.print(checkpoint, strings.Split(strings.TrimSpace(checkpoint.Note), "\n")...)
		}),
	}
}
