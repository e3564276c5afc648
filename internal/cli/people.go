package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const roleNames = "owner, developer, approver or auditor"

func (a *app) memberCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "ls", Short: "List the tenant's people, removed ones too", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListMembers(ctx), "ID\tNAME\tROLES\tMAPPED ROLES\tGROUPS\tISSUER\tSUBJECT\tREMOVED", func(m sdk.Member) []any {
				return []any{m.ID, m.Name, m.Roles, m.MappedRoles, m.Groups, m.Issuer, m.Subject, m.RemovedAt}
			})
		}),
	}
	var none bool
	roles := &cobra.Command{
		Use: "roles MEMBER ROLE... | MEMBER --none", Short: "Replace a member's roles",
		Long: "Replace a member's roles: " + roleNames + ". Those that an issuer's rules give stay.",
		Args: func(cmd *cobra.Command, args []string) error {
			if none {
				return cobra.ExactArgs(1)(cmd, args)
			}
			return cobra.MinimumNArgs(2)(cmd, args)
		},
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.SetRoles(ctx, args[0], args[1:]))
		}),
	}
	roles.Flags().BoolVar(&none, "none", false, "take away every role that was granted here")
	remove := a.removeCommand(asPerson, "MEMBER", "Shut people out, with their tokens and service accounts", (*sdk.Client).RemoveMember)
	groups := &cobra.Command{
		Use: "groups MEMBER [GROUP...]", Short: "Replace the groups of approvers that a member is in", Args: cobra.MinimumNArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.SetGroups(ctx, args[0], args[1:]))
		}),
	}
	return group("member", "List people, set their roles and remove them", list, roles, groups, remove)
}

func (a *app) invitationCommand() *cobra.Command {
	var request sdk.InvitationRequest
	create := &cobra.Command{
		Use: "new ROLE...", Short: "Create an invitation and print its code once", Args: cobra.MinimumNArgs(1),
		Long: "Create an invitation and print its code once. The first person to accept it gets its roles:\n" + roleNames + ".",
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			request.Roles = args
			invitation, err := client.Invite(ctx, request)
			if err != nil {
				return err
			}
			return a.print(invitation, invitation.Code)
		}),
	}
	create.Flags().StringVar(&request.Note, "note", "", "whom it is meant for (not checked)")
	create.Flags().Var(seconds{&request.TTLSeconds}, "ttl", "how long it stays open (default 168h)")

	list := &cobra.Command{
		Use: "ls", Short: "List open invitations", Args: cobra.NoArgs,
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, _ []string) error {
			return printTable(a, client.ListInvitations(ctx), "ID\tROLES\tEXPIRES\tNOTE", func(i sdk.Invitation) []any {
				return []any{i.ID, i.Roles, i.ExpiresAt, i.Note}
			})
		}),
	}
	remove := a.removeCommand(asPerson, "INVITATION", "Withdraw invitations", (*sdk.Client).RevokeInvitation)
	accept := &cobra.Command{
		Use: "accept CODE", Short: "Join a tenant", Args: cobra.ExactArgs(1),
		RunE: a.withPerson(func(ctx context.Context, client *sdk.Client, args []string) error {
			return a.show(client.AcceptInvitation(ctx, args[0]))
		}),
	}
	return group("invitation", "Invite people, and accept invitations", create, list, remove, accept)
}
