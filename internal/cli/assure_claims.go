package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) claimDraftCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Short: "Draft a claim from a policy, and from recorded sessions", Args: cobra.NoArgs,
		Example: "  bulkhead assure init --policy policy.yaml >claim.yaml\n  bulkhead assure init --claim claim.yaml --session ses_… >more.yaml",
	}
	var subject subjectFlags
	subject.add(cmd)
	sessions := cmd.Flags().StringArray("session", nil, "add the requests of the session with this `ID`; can be repeated")
	return a.checking(cmd, func(ctx context.Context, client *sdk.Client, _ []string) error {
		about, err := subject.request()
		if err == nil && about.Claim != "" {
			var stored *sdk.Claim
			if stored, err = client.GetClaim(ctx, about.Claim); err == nil {
				about.ClaimDocument = stored.Document
			}
		}
		if err != nil {
			return err
		}
		draft, err := client.DraftClaim(ctx, sdk.ClaimDraftRequest{
			Policy: about.Policy, PolicyDocument: about.PolicyDocument, ClaimDocument: about.ClaimDocument, SessionIDs: *sessions,
		})
		if err != nil {
			return err
		}
		return a.printDocument(draft, draft.Document)
	})
}

func (a *app) claimCommand() *cobra.Command {
	return group("claim", "Manage the stored claims that release gates and schedules use", &cobra.Command{
		Use: "set NAME FILE", Short: "Store a claim", Args: cobra.ExactArgs(2),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			source, err := parsePolicyFile(args[1], func(file string, source []byte) ([]byte, error) {
				_, err := policy.ParseClaim(file, source)
				return source, err
			})
			if err != nil {
				return a.invalid(err)
			}
			saved, err := client.PutClaim(ctx, args[0], source)
			if err != nil {
				return err
			}
			return a.print(saved, saved.Name+" "+saved.Digest)
		}),
	}, &cobra.Command{
		Use: "ls", Short: "List stored claims", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListClaims(ctx), "NAME\tPOLICY\tOWNER\tSAVED\tNEXT RUN", func(c sdk.Claim) []any {
				return []any{c.Name, c.Policy, c.Owner, c.SavedAt, c.NextRunAt}
			})
		}),
	}, &cobra.Command{
		Use: "show NAME", Short: "Print a stored claim", Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			stored, err := client.GetClaim(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printDocument(stored, stored.Document)
		}),
	}, a.removeCommand(asPerson, "NAME", "Delete stored claims", (*sdk.Client).DeleteClaim))
}

func (a *app) releaseGateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status POLICY", Short: "Say whether a stored policy has a passing, current report", Args: cobra.ExactArgs(1),
		Long: "Say whether a stored policy has a passing, current report, and if not, why.\n\nThe status is 0 if it has, and 1 if not, whether or not one is required.",
	}
	return a.checking(cmd, func(ctx context.Context, client *sdk.Client, args []string) error {
		gate, err := client.GetReleaseGate(ctx, args[0])
		if err != nil {
			return err
		}
		lines := append([]string{gate.Policy + " is not assured."}, gate.Reasons...)
		if gate.Open {
			lines[0] = fmt.Sprintf("%s is assured by %s.", gate.Policy, cell(append(gate.RunIDs, gate.ExceptionIDs...)))
		}
		if !gate.Required {
			lines = append(lines, "Nothing requires that, so its sessions start either way.")
		}
		if err := a.print(gate, lines...); err != nil || gate.Open {
			return err
		}
		return exitFinding
	})
}

func (a *app) exceptionCommand() *cobra.Command {
	var terms sdk.ExceptionRequest
	var lasts int64
	ask := &cobra.Command{
		Use: "new POLICY PROBE...", Short: "Ask for an exception, which an owner then approves", Args: cobra.MinimumNArgs(2),
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			terms.Policy, terms.Probes, terms.ExpiresAt = args[0], args[1:], time.Now().Add(time.Duration(lasts)*time.Second)
			asked, err := client.RequestException(ctx, terms)
			if err != nil {
				return err
			}
			if !a.json {
				note("it counts once an owner has run `bulkhead approvals approve %s`", asked.ApprovalID)
			}
			return a.print(asked, asked.ID)
		}),
	}
	ask.Flags().StringVar(&terms.Owner, "owner", "", "`who` answers for it")
	ask.Flags().StringVar(&terms.Reason, "reason", "", "`why` it is needed")
	ask.Flags().StringVar(&terms.RemovalCondition, "remove-when", "", "the `condition` for removing it")
	ask.Flags().Var(seconds{&lasts}, "ttl", "how long it lasts, up to 90d")
	for _, name := range []string{"owner", "reason", "remove-when", "ttl"} {
		_ = ask.MarkFlagRequired(name)
	}
	return group("exception", "Manage exceptions to release gates", ask, &cobra.Command{
		Use: "ls", Short: "List exceptions", Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListExceptions(ctx), "ID\tSTATE\tPOLICY\tPROBES\tOWNER\tEXPIRES\tREASON", func(e sdk.Exception) []any {
				return []any{e.ID, e.State, e.Policy, e.Probes, e.Owner, e.ExpiresAt, e.Reason}
			})
		}),
	}, a.removeCommand(asAnyone, "ID", "End exceptions", (*sdk.Client).RemoveException))
}
