package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/assurance/report"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// fileOrName reads a flag that takes either. A file is checked here, so that its faults have its name and lines.
func fileOrName[Parsed any](given string, parse func(string, []byte) (Parsed, error), text func(Parsed) []byte) (name, document string, _ error) {
	if given == "" {
		return "", "", nil
	}
	parsed, err := parsePolicyFile(given, parse)
	if stored := policy.StoredName.MatchString(strings.Split(given, "@")[0]); errors.Is(err, fs.ErrNotExist) && stored && !documentName.MatchString(given) {
		return given, "", nil
	} else if err != nil {
		return "", "", err
	}
	return "", string(text(parsed)), nil
}

var documentName = regexp.MustCompile(`(?i)\.(ya?ml|json)$`)

// subjectFlags are what a run or a draft is about.
type subjectFlags struct{ policy, claim, candidateFor string }

func (f *subjectFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.policy, "policy", "", "a policy's `file`, or a stored one's name (default the claim's)")
	cmd.Flags().StringVar(&f.claim, "claim", "", "a claim's `file`, or a stored one's name")
	cmd.Flags().StringVar(&f.candidateFor, "for", "", "the stored policy, by `name`, that the file is a candidate for")
}

func (f *subjectFlags) request() (r sdk.RunRequest, err error) {
	var errClaim error
	r.Policy, r.PolicyDocument, err = fileOrName(f.policy, policy.Parse, (*policy.Policy).Canonical)
	r.Claim, r.ClaimDocument, errClaim = fileOrName(f.claim, policy.ParseClaim, (*policy.Claim).YAML)
	if err == nil && f.candidateFor != "" && r.PolicyDocument == "" {
		err = errors.New("--for needs a candidate; give its file with --policy")
	}
	r.Policy = cmp.Or(r.Policy, f.candidateFor)
	return r, cmp.Or(err, errClaim)
}

// reportFiles holds a path for each format that was asked for.
type reportFiles map[string]*string

func reportFlags(cmd *cobra.Command) reportFiles {
	files := reportFiles{}
	for format, what := range map[string]string{
		sdk.ReportHTML: "one self-contained page", sdk.ReportJUnit: "JUnit XML", sdk.ReportSARIF: "SARIF", sdk.ReportStatement: "a signed in-toto statement",
	} {
		files[format] = cmd.Flags().String(format, "", "also save the report in this `file`, as "+what)
	}
	return files
}

func (files reportFiles) save(ctx context.Context, client *sdk.Client, id string) (failures error) {
	for format, path := range files {
		if *path == "" {
			continue
		}
		body, err := client.GetReport(ctx, id, format)
		if err == nil {
			var content []byte
			content, err = io.ReadAll(body)
			err = cmp.Or(err, body.Close())
			if err == nil {
				err = os.WriteFile(*path, content, 0o644)
			}
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("--%s: %w; `bulkhead assure show %s` can save it later", format, err, id))
		}
	}
	return failures
}

// checking keeps status 1 for a run that does not pass, so that a script cannot take a typo for one.
func (a *app) checking(cmd *cobra.Command, act action) *cobra.Command {
	cmd.SetFlagErrorFunc(a.misuse)
	args := cmd.Args
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, given []string) error {
		if err := args(cmd, given); err != nil {
			return a.misuse(cmd, err)
		}
		err := a.withClient(act)(cmd, given)
		if err == nil || errors.As(err, new(exitStatus)) || errors.Is(err, errOutputClosed) || cmd.Context().Err() != nil {
			return err
		}
		return a.invalid(err)
	}
	return cmd
}

func (a *app) assureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "assure", Short: "Test containment on the live deployment, and report what is proven", Args: cobra.NoArgs,
		Long: "Test a claim in real sandboxes, whose gateways reach only canaries. With no flags, that is a built-in\nclaim and policy.\n\n" +
			"The status is 0 only if the run passes, 1 if it does not, and 2 if it could not be made.",
	}
	var subject subjectFlags
	subject.add(cmd)
	only, files := cmd.Flags().StringArray("only", nil, "run only this `area` or probe, which never passes; can be repeated"), reportFlags(cmd)
	pool := cmd.Flags().String("pool", "", "test a worker of the pool with this `name`")
	cmd.AddCommand(a.claimDraftCommand(), a.claimCommand(), a.exceptionCommand(), a.releaseGateCommand())
	cmd.AddCommand(a.reportCommands()...)
	return a.checking(cmd, func(ctx context.Context, client *sdk.Client, _ []string) error {
		request, err := subject.request()
		if request.Only, request.Pool = *only, *pool; err != nil {
			return err
		}
		started, err := client.StartRun(ctx, request)
		if err != nil {
			return err
		}
		defer func() {
			if ctx.Err() != nil {
				last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				defer cancel()
				_, _ = client.CancelRun(last, started.ID)
			}
		}()
		return a.followRun(ctx, client, started.ID, files)
	})
}

// followRun prints each probe as it ends, and then the verdict.
func (a *app) followRun(ctx context.Context, client *sdk.Client, id string, files reportFiles) error {
	var shown int
	var errPrint error
	run, err := client.AwaitRun(ctx, id, func(run *sdk.Run) {
		for ; !a.json && shown < len(run.Probes); shown++ {
			errPrint = cmp.Or(errPrint, a.print(nil, probeLines(run.Probes[shown], fmt.Sprintf("%3d/%d ", shown+1, run.Total))...))
		}
	})
	if err := cmp.Or(err, errPrint); err != nil {
		return err
	}
	if err := a.print(run, append(verdictLines(run), "The report is at "+run.URL)...); err != nil {
		return err
	} else if run.State != sdk.RunFinished {
		return exitInvalid
	} else if err := files.save(ctx, client, id); err != nil || run.Passed {
		return err
	}
	return exitFinding
}

func probeLines(p sdk.Probe, prefix string) []string {
	lines := []string{fmt.Sprintf("%s%-10s %-34s %s", prefix, p.Outcome, p.ID, text.Abridge(p.Crossing, 100))}
	if !p.Met() {
		lines = append(lines, fmt.Sprintf("%*s%s", len(prefix)+11, "", p.Why))
	}
	return lines
}

func verdictLines(run *sdk.Run) []string {
	lines := []string{"", fmt.Sprintf("%s: %s, for %s.", report.Verdict(run), report.Tally(run), report.Subject(run))}
	lines = append(lines, run.Reasons...)
	for _, e := range run.Exceptions {
		lines = append(lines, fmt.Sprintf("Exception %s, until %s: %s for %s: %s", e.ID, cell(e.ExpiresAt), cell(e.Probes), e.Policy, e.Reason))
	}
	for _, exclusion := range run.Claim.Exclusions {
		lines = append(lines, "Excluded: "+exclusion)
	}
	return append(lines, "No real upstream was touched: the gateway sent every host to a canary.")
}
