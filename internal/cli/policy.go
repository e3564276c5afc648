package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) policyCommand() *cobra.Command {
	var dryRun bool
	set := &cobra.Command{
		Use: "set NAME FILE", Short: "Save a revision, and wait until running sessions enforce it", Args: cobra.ExactArgs(2),
		RunE: a.withDocument(asPerson, func(ctx context.Context, client *sdk.Client, args []string, source []byte) error {
			if dryRun {
				return a.show(client.CheckPolicy(ctx, args[0], source))
			}
			return a.showSaved(client.PutPolicy(ctx, args[0], source))
		}),
	}
	set.Flags().BoolVar(&dryRun, "dry-run", false, "only lint it against the tenant's secrets, and compare it with the current revision")
	list := &cobra.Command{
		Use: "ls [NAME]", Short: "List policies, or one policy's revisions", Args: cobra.MaximumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			if len(args) > 0 {
				return a.listPolicies(client.ListRevisions(ctx, args[0]))
			}
			return a.listPolicies(client.ListPolicies(ctx))
		}),
	}
	show := &cobra.Command{
		Use: "show NAME[@REVISION]", Short: "Print a policy as it was saved", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			found, err := client.GetPolicy(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printDocument(found, found.Document)
		}),
	}
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Delete a policy, which stops the egress of its sessions", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showRollout(client.DeletePolicy(ctx, args[0]))
		}),
	}
	return group("policy", "Write, check and save policies", slices.Concat(
		[]*cobra.Command{set, list, show, remove, a.ceilingCommand()}, a.policyFileCommands(), a.trafficCommands())...)
}

func (a *app) listPolicies(policies iter.Seq2[sdk.Policy, error]) error {
	return printTable(a, policies, "NAME\tREVISION\tCURRENT\tTIER\tSAVED\tDIGEST", func(p sdk.Policy) []any {
		return []any{p.Name, p.Revision, p.Current, p.Tier, p.CreatedAt, p.Digest}
	})
}

func (a *app) printDocument(result any, document string) error {
	if a.json {
		return a.print(result)
	}
	return saveTo("-")(io.NopCloser(strings.NewReader(document)), nil)
}

// readDocument checks a file here first, so that a fault names the file and not the request's field.
func readDocument(name string, parse policyParser) ([]byte, error) {
	return parsePolicyFile(name, func(name string, source []byte) ([]byte, error) {
		parsed, err := parse(name, source)
		if err == nil && (!utf8.Valid(source) || bytes.Contains(source, []byte{0})) {
			source = parsed.Canonical() // UTF-16 cannot travel in JSON
		}
		return source, err
	})
}

// withDocument is for a command whose last argument is a policy's file.
func (a *app) withDocument(as caller, act func(context.Context, *sdk.Client, []string, []byte) error) func(*cobra.Command, []string) error {
	return a.withParsed(as, policy.Parse, act)
}

func (a *app) withParsed(as caller, parse policyParser, act func(context.Context, *sdk.Client, []string, []byte) error) func(*cobra.Command, []string) error {
	return a.calling(as, func(ctx context.Context, client *sdk.Client, args []string) error {
		source, err := readDocument(args[len(args)-1], parse)
		if err != nil {
			return a.invalid(err)
		}
		return act(ctx, client, args, source)
	})
}

func (a *app) showSaved(saved *sdk.Policy, err error) error {
	if err != nil {
		return err
	}
	return cmp.Or(a.print(saved, fmt.Sprintf("%s@%d %s", saved.Name, saved.Revision, saved.Digest)), saved.Rollout.Err())
}

func (a *app) showRollout(rollout *sdk.Rollout, err error) error {
	if err != nil {
		return err
	}
	return cmp.Or(a.print(rollout), rollout.Err())
}

func (a *app) ceilingCommand() *cobra.Command {
	var tenant string
	set := &cobra.Command{
		Use: "set FILE", Short: "Limit all of the tenant's sessions; a file that holds {} lifts the limit", Args: cobra.ExactArgs(1),
		RunE: a.withParsed(asPerson, policy.ParseLimit, func(ctx context.Context, client *sdk.Client, _ []string, source []byte) error {
			if tenant != "" {
				return a.showSaved(client.PutTenantCeiling(ctx, tenant, source))
			}
			return a.showSaved(client.PutCeiling(ctx, source))
		}),
	}
	set.Flags().StringVar(&tenant, "over", "", "as an operator: the `tenant` to limit, which cannot lift it")
	list := &cobra.Command{
		Use: "ls", Short: "List the ceilings; `policy show` prints one", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return a.listPolicies(client.ListCeilings(ctx))
		}),
	}
	return group("ceiling", "Limit every session of a tenant", set, list)
}

func (a *app) narrowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "narrow SESSION FILE", Short: "Limit a session's egress for the rest of its life", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withParsed(asAnyone, policy.ParseLimit, func(ctx context.Context, client *sdk.Client, args []string, source []byte) error {
			return a.showRollout(client.NarrowSession(ctx, args[0], source))
		}),
	}
}

func (a *app) repinCommand() *cobra.Command {
	return &cobra.Command{
		Use: "repin TASK", Short: "Move a running task to its policy's current revision, which can widen it", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.showRollout(client.RepinTask(ctx, args[0]))
		}),
	}
}

func policyFlags(flags *pflag.FlagSet, request *sdk.SessionRequest) {
	flags.Func("policy", "a policy's `file`, or the name of a stored one (default the task's, or no egress)", func(value string) error {
		info, err := os.Stat(value)
		if (err != nil || info.IsDir()) && !namesPolicyFile(value) {
			request.Policy = value
			return nil
		}
		source, err := readDocument(value, policy.Parse)
		request.PolicyDocument = string(source)
		return err
	})
	flags.StringSliceVar(&request.Allow, "allow", nil, "allow a `preset` such as pip, all HTTPS to a host, port:NUMBER or volume:NAME (repeatable)")
	flags.Func("narrow", "a `file` that limits this session further", func(value string) error {
		source, err := readDocument(value, policy.ParseLimit)
		request.Narrow = string(source)
		return err
	})
}

func namesPolicyFile(value string) bool {
	return strings.Contains(value, "/") || slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(value))
}

func noteAuditMode(session *sdk.Session) {
	if session.AuditMode {
		note("this session is in AUDIT MODE: what its policy would deny is forwarded")
	}
}
