package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// The statuses of the commands that check files.
const (
	exitFinding = exitStatus(1)
	exitInvalid = exitStatus(2)
)

// policyFileCommands work on local files, with no server.
func (a *app) policyFileCommands() []*cobra.Command {
	var limit bool
	parse := func(file string, source []byte) (*policy.Policy, error) {
		if limit {
			return policy.ParseLimit(file, source)
		}
		return policy.Parse(file, source)
	}
	lint := a.checkCommand("lint FILE", "Say what a policy lets an agent do, and what is risky", "1 if anything is risky", 1,
		func(files []string) (bool, error) { return a.lintPolicy(parse, files[0]) })
	diff := a.checkCommand("diff OLD NEW", "Say whether a change to a policy widens access", "1 if it may widen access", 2,
		func(files []string) (bool, error) { return a.diffPolicies(parse, files[0], files[1]) })
	for _, cmd := range []*cobra.Command{lint, diff} {
		cmd.Flags().BoolVar(&limit, "limit", false, "read a ceiling or a narrowing instead of a policy")
	}
	return []*cobra.Command{
		lint,
		a.checkCommand("test POLICY TESTS", "Check a policy against expected decisions", "1 if a test fails", 2,
			func(files []string) (bool, error) { return a.testPolicy(files[0], files[1]) }),
		diff,
		{
			Use: "presets", Short: "List the ready-made sets of rules", Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error {
				if a.json {
					return a.print(policy.Presets())
				}
				return printRows(policy.Presets(), "NAME\tALLOWS", func(p policy.Preset) []any { return []any{p.Name, p.Summary} })
			},
		},
		{
			Use: "schema", Short: "Print the JSON Schema of a policy, for editors", Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error {
				_, err := stdout{}.Write(policy.Schema())
				return err
			},
		},
	}
}

// checkCommand keeps status 1 for a finding, so that a script cannot take a typo for one.
func (a *app) checkCommand(use, short, finding string, files int, check func([]string) (found bool, _ error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short,
		Long: short + ".\n\nThe status is " + finding + ", and 2 if a file is invalid or unreadable.\nA file named - is the standard input.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cobra.ExactArgs(files)(cmd, args); err != nil {
				return a.misuse(cmd, err)
			}
			switch found, err := check(args); {
			case errors.Is(err, errOutputClosed):
				return err
			case err != nil:
				return a.invalid(err)
			case found:
				return exitFinding
			default:
				return nil
			}
		},
	}
	cmd.SetFlagErrorFunc(a.misuse)
	return cmd
}

func (a *app) misuse(cmd *cobra.Command, err error) error {
	return a.invalid(fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
}

// invalid prints each of a file's faults on a line of its own, as editors expect.
func (a *app) invalid(err error) error {
	faults, ok := errors.AsType[policy.Faults](err)
	if !ok || a.json {
		a.printError(err)
		return exitInvalid
	}
	for _, fault := range faults {
		fmt.Fprintln(os.Stderr, visible(fault.String()))
	}
	return exitInvalid
}

// parsePolicyFile reads no more of a file than shows that it is too large.
func parsePolicyFile[Result any](name string, parse func(string, []byte) (Result, error)) (result Result, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return result, err
		}
		defer file.Close()
	}
	source, err := io.ReadAll(io.LimitReader(file, 4*policy.MaxSource))
	if err != nil {
		return result, err
	}
	return parse(name, source)
}

type policyParser = func(file string, source []byte) (*policy.Policy, error)

func (a *app) lintPolicy(parse policyParser, file string) (risky bool, _ error) {
	p, err := parsePolicyFile(file, parse)
	if err != nil {
		return false, err
	}
	findings, summary := policy.Lint(p), policy.Summarize(p, nil)
	var lines []string
	for i, section := range [][]string{summary.Discover, summary.Reach, summary.Do} {
		if len(section) > 0 {
			lines = append(lines, []string{"Can discover:", "Can reach:", "Can do:"}[i])
		}
		for _, line := range section {
			lines = append(lines, "  "+line)
		}
	}
	for _, f := range findings {
		lines = append(lines, fmt.Sprintf("%s:%d: %s: %s [%s]", file, f.Line, f.Severity, f.Message, f.Code))
	}
	risky = policy.Risky(findings)
	return risky, a.print(map[string]any{"digest": p.Digest(), "risky": risky, "summary": summary, "findings": findings}, lines...)
}

func (a *app) testPolicy(policyFile, testFile string) (failed bool, _ error) {
	p, err := parsePolicyFile(policyFile, policy.Parse)
	if err != nil {
		return false, err
	}
	results, err := parsePolicyFile(testFile, func(file string, source []byte) ([]policy.TestResult, error) {
		return policy.RunTests(p, file, source)
	})
	if err != nil {
		return false, err
	}
	var lines []string
	for _, result := range results {
		if !result.Passed {
			lines = append(lines, fmt.Sprintf("%s:%d: %s: %s", testFile, result.Line, result.Name, result.Failure))
		}
	}
	failures := len(lines)
	lines = append(lines, fmt.Sprintf("%d passed, %d failed", len(results)-failures, failures))
	return failures > 0, a.print(map[string]any{"passed": len(results) - failures, "failed": failures, "results": results}, lines...)
}

func (a *app) diffPolicies(parse policyParser, oldFile, newFile string) (widens bool, _ error) {
	before, err := parsePolicyFile(oldFile, parse)
	if err != nil {
		return false, err
	}
	after, err := parsePolicyFile(newFile, parse)
	if err != nil {
		return false, err
	}
	changes, verdict := policy.Diff(before, after), "This does not widen access."
	var lines []string
	for _, change := range changes.Items {
		lines = append(lines, map[bool]string{true: "widens  ", false: "safe    "}[change.Widens]+change.Message)
	}
	if changes.Widens {
		verdict = "This may widen access."
	} else if len(lines) == 0 {
		verdict = "The policies are the same."
	}
	return changes.Widens, a.print(changes, append(lines, verdict)...)
}
