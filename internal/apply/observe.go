package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Server is what a tenant has, as far as the credential can read it.
type Server struct {
	me *sdk.Me
	// unreadable says why, by part.
	unreadable map[string]string
	// policies have their documents only where the directory's differ.
	policies, ceilings []sdk.Policy
	accounts           []sdk.ServiceAccount
	members            []sdk.Member
	quotas             []sdk.QuotaStatus
	webhooks           []sdk.Webhook
}

// readers are the actions that reading each part takes.
var readers = map[string]string{
	partPolicies: sdk.ActionPoliciesRead, partCeiling: sdk.ActionPoliciesRead, partAccounts: sdk.ActionAccessRead,
	partQuotas: sdk.ActionUsageRead, partWebhooks: sdk.ActionEvidenceManage,
}

// Observe reads what a plan for the directory needs, and changes nothing.
func Observe(ctx context.Context, client *sdk.Client, dir *Directory) (*Server, error) {
	me, err := client.GetMe(ctx)
	if err != nil {
		return nil, err
	} else if me.TenantID == "" {
		return nil, errors.New("the credential is in no tenant, or in several; name one with --tenant")
	}
	s := &Server{me: me, unreadable: map[string]string{}}
	err = cmp.Or(
		collect(s, partPolicies, &s.policies, client.ListPolicies(ctx)), collect(s, partCeiling, &s.ceilings, client.ListCeilings(ctx)),
		collect(s, partAccounts, &s.accounts, client.ListAccounts(ctx)), collect(s, partAccounts, &s.members, client.ListMembers(ctx)),
		collect(s, partQuotas, &s.quotas, client.ListQuotas(ctx)), collect(s, partWebhooks, &s.webhooks, client.ListWebhooks(ctx)))
	if err != nil {
		return nil, err
	}
	for i, listed := range s.policies {
		if wanted, found := dir.policies[listed.Name]; found && wanted.Digest() != listed.Digest {
			stored, err := client.GetPolicy(ctx, tenants.Label(listed.Name, listed.Revision))
			if err != nil {
				return nil, err
			}
			s.policies[i] = *stored
		}
	}
	return s, nil
}

// collect does not ask for what would be refused, which would put a denial in the evidence on every run.
func collect[Item any](s *Server, part string, into *[]Item, items iter.Seq2[Item, error]) (err error) {
	if why := s.lacks(readers[part]); why != "" {
		s.unreadable[part] = "reading it " + why
		return nil
	}
	*into, err = sdk.Collect(items)
	return err
}

// lacks says why the credential cannot do what takes an action, or else returns "".
func (s *Server) lacks(action string) string {
	switch grantable, _ := tenants.AccountActions(); {
	case slices.Contains(s.me.Actions, action):
		return ""
	case slices.Contains(grantable, action):
		return fmt.Sprintf("takes %s, which this credential does not have", action)
	default:
		return "takes a signed-in owner"
	}
}

func (s *Server) isOwner() bool { return s.lacks(sdk.ActionAccessWrite) == "" }

// isOtherTier reports whether the credential is known to be bound to a different one.
func (s *Server) isOtherTier(tier string) bool {
	return slices.ContainsFunc(s.accounts, func(a sdk.ServiceAccount) bool { return a.ID == s.me.ID && a.Tier != tier })
}

// tenant is the name of the tenant that was read, or else its ID.
func (s *Server) tenant() string {
	for _, tenant := range s.me.Tenants {
		if tenant.ID == s.me.TenantID {
			return tenant.Name
		}
	}
	return s.me.TenantID
}
