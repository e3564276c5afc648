package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (a *app) approvalsCommand() *cobra.Command {
	filter := sdk.ApprovalFilter{}
	var all, body bool
	list := &cobra.Command{
		Use: "ls", Short: "List open approvals, newest first", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			if !all {
				filter.State = cmp.Or(filter.State, "open")
			}
			return printTable(a, client.ListApprovals(ctx, filter), "ID\tSTATE\tASKED\tEXPIRES\tSESSION\tGATE\tACTION", func(p sdk.Approval) []any {
				return []any{p.ID, p.State, p.CreatedAt, p.ExpiresAt, p.SessionID, p.Gates[0].Rule, text.Clip(p.Action.Summary, 120)}
			})
		}),
	}
	list.Flags().StringVar(&filter.State, "state", "", "only those in this state, such as pending or denied")
	list.Flags().BoolVarP(&all, "all", "a", false, "closed ones too")
	watch := &cobra.Command{
		Use: "watch", Short: "Show each approval as it comes to be pending", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return a.watchApprovals(ctx, client, filter)
		}),
	}
	list.Flags().StringVar(&filter.Customer, "customer", "", "only those of this customer")
	scopeFlags(list, &filter.SessionID, &filter.TaskID)
	scopeFlags(watch, &filter.SessionID, &filter.TaskID)
	show := &cobra.Command{
		Use: "show APPROVAL", Short: "Show the exact action, and what its session did just before", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			if body {
				return saveTo("-")(client.GetApprovalBody(ctx, args[0]))
			}
			return a.showApproval(client.GetApproval(ctx, args[0]))
		}),
	}
	show.Flags().BoolVar(&body, "body", false, "write all of the held body, as it is, to standard output")
	return group("approvals", "Decide what gates hold", list, show, a.approveCommand(), a.denyCommand(), watch, a.askCommand())
}

func (a *app) approveCommand() *cobra.Command {
	var consent sdk.Consent
	var forTask bool
	cmd := &cobra.Command{
		Use: "approve APPROVAL [REASON]", Short: "Approve once, give a standing grant, or answer a question", Args: cobra.RangeArgs(1, 2),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			if consent.Reason = strings.Join(args[1:], ""); forTask {
				consent.Grant = sdk.GrantStanding
			}
			return a.showDecided(client.Approve(ctx, args[0], consent))
		}),
	}
	cmd.Flags().BoolVar(&forTask, "for-task", false, "grant its scope, which show prints, for the rest of the task")
	cmd.Flags().Var(seconds{&consent.Seconds}, "for", "grant its scope for this long")
	cmd.Flags().StringVar(&consent.Digest, "digest", "", "fail unless this is the approval's")
	cmd.MarkFlagsMutuallyExclusive("for", "for-task")
	return cmd
}

func (a *app) denyCommand() *cobra.Command {
	var denial sdk.Denial
	cmd := &cobra.Command{
		Use: "deny APPROVAL [MESSAGE]", Short: "Deny with a message for the agent, or withdraw a grant", Args: cobra.RangeArgs(1, 2),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			denial.Reason = strings.Join(args[1:], "")
			return a.showDecided(client.Deny(ctx, args[0], denial))
		}),
	}
	cmd.Flags().StringVar(&denial.Kill, "kill", "", "also quarantine the task, or with --kill=destroy, destroy it")
	cmd.Flags().Lookup("kill").NoOptDefVal = sdk.ModeQuarantine
	return cmd
}

func (a *app) askCommand() *cobra.Command {
	var access string
	cmd := &cobra.Command{
		Use: "ask SESSION TEXT", Short: "Ask a question in an agent's name, and wait for the answer", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			ask := sdk.Ask{Question: args[1]}
			if access != "" {
				ask = sdk.Ask{Access: access, Reason: args[1]}
			}
			asked, err := client.Ask(ctx, args[0], ask)
			if err == nil {
				note("waiting for a person to decide %s", asked.ID)
				asked, err = client.AwaitDecision(ctx, asked.ID)
			}
			if err != nil {
				return err
			} else if slices.Contains([]string{sdk.ApprovalDenied, sdk.ApprovalExpired, sdk.ApprovalVoid}, asked.State) {
				return fmt.Errorf("%s is %s: %s", asked.ID, asked.State, asked.Message)
			}
			return a.print(asked, cmp.Or(asked.Message, asked.State))
		}),
	}
	cmd.Flags().StringVar(&access, "access", "", "ask instead for a `request` that was denied, such as 'GET https://example.com/', with TEXT as the reason")
	return cmd
}

func (a *app) watchApprovals(ctx context.Context, client *sdk.Client, filter sdk.ApprovalFilter) error {
	filter.State = sdk.ApprovalPending
	for seen := []sdk.Approval{}; ; {
		pending, err := sdk.Collect(client.ListApprovals(ctx, filter))
		for _, p := range slices.Backward(pending) {
			if err == nil && !slices.ContainsFunc(seen, func(old sdk.Approval) bool { return old.ID == p.ID }) {
				err = a.showApproval(client.GetApproval(ctx, p.ID))
			}
		}
		if _, away := errors.AsType[*url.Error](err); err == nil {
			seen = pending
		} else if !away || ctx.Err() != nil { // the server may be restarting
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func (a *app) showDecided(p *sdk.Approval, err error) error {
	if err != nil {
		return err
	}
	line := p.ID + " is " + p.State
	switch p.State {
	case sdk.ApprovalPending:
		line += ", until more people approve"
	case sdk.ApprovalStanding:
		line += fmt.Sprintf(" until %s: %s", cell(p.ExpiresAt), p.Action.Scope)
	}
	return a.print(p, line)
}

// showApproval indents all that a workload wrote, so that none of it can pass for a heading.
func (a *app) showApproval(p *sdk.Approval, err error) error {
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("%s  %s %s, until %s", p.ID, p.Kind, p.State, cell(p.ExpiresAt)), "", "  " + p.Action.Summary}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, field := range p.Action.Fields {
		add("  %s: %s", field.Name, field.Value)
	}
	for line := range strings.Lines(p.Action.Body) {
		add("  | %s", strings.TrimSuffix(line, "\n"))
	}
	if p.Action.Partial {
		add("  THIS IS NOT ALL of its %d bytes, %s", p.Action.BodyBytes, p.Action.BodyDigest)
	}
	if p.Action.AgentWords != "" {
		add("  In the agent's own words: %q", p.Action.AgentWords)
	}
	add("")
	for _, gate := range p.Gates {
		add("Gate:      %s %s, needs %d of %s", gate.Rule, gate.Layer, gate.Quorum, cmp.Or(strings.Join(gate.Groups, " or "), "the approvers"))
	}
	for _, field := range [][2]string{
		{"Owner", strings.TrimSpace(p.OwnerName + " " + p.OwnerID)}, {"Purpose", p.Purpose}, {"Customer", p.Customer}, {"Session", p.SessionID},
		{"Standing", p.Action.Scope}, {"Message", p.Message}, {"Result", p.Result}, {"Digest", p.Digest},
	} {
		if field[1] != "" {
			add("%-10s %s", field[0]+":", field[1])
		}
	}
	for _, vote := range p.Votes {
		add("%-10s %s %q", map[bool]string{true: "Approved:", false: "Denied:"}[vote.Approves], vote.Name, vote.Reason)
	}
	for i, record := range p.Recent {
		add("%-10s %s %s %s", map[int]string{0: "Before:"}[i], record.Time.Local().Format(time.TimeOnly), record.Type, record.Summary)
	}
	return a.print(p, append(lines, "")...)
}
