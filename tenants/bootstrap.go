package tenants

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// FirstTenant describes the tenant that `bulkhead dev` starts with.
type FirstTenant struct {
	// Name is that of the tenant and of its service account.
	Name string
	// The person who owns both.
	Issuer, Subject, OwnerName string
	// Key is the account's key from an earlier run, if there was one.
	Key string
	// Account names another service account, which is bound to a new Policy of the same name, and cannot change it.
	Account, Policy string
}

// Bootstrap makes whatever is missing of the first tenant, and returns a key of
// its service account. It changes nothing that exists.
func (s *Service) Bootstrap(ctx context.Context, first FirstTenant) (key string, err error) {
	return store.Commit(ctx, s.DB, store.Platform, func(tx *store.Tx) (string, error) {
		s.accessChanged(tx)
		named := store.Where("name = ?", first.Name)
		owner := newMember(first.Issuer, first.Subject, first.OwnerName)
		owner.Roles, owner.Invited = []string{sdk.RoleOwner}, true
		row, err := store.Maybe[tenant](tx, named)
		if err == nil && row == nil {
			if row, err = s.insertTenant(tx, sdk.TenantRequest{Name: first.Name}); err == nil {
				created := evidence.NewDraft("tenant.create", sdk.OutcomeSucceeded, Change{ID: row.ID, Name: row.Name})
				err = cmp.Or(store.Insert(tx.Within(row.ID), owner), s.Evidence.Append(tx.Within(row.ID), created))
			}
		}
		if err != nil {
			return "", err
		}
		tx = tx.Within(row.ID)
		if _, err := s.Key(tx); err != nil {
			return "", err
		}
		account, err := store.Maybe[serviceAccount](tx, store.Where("name = ?", cmp.Or(first.Account, first.Name)))
		if err == nil && account == nil {
			account, err = s.insertFirstAccount(tx, first, owner.ID)
		}
		if err != nil {
			return "", err
		}
		// One that is about to expire is replaced now, while someone is watching.
		if usable, err := store.Count[apiKey](tx, byHash(first.Key), store.Where("expires_at > ?", after(30*day))); err != nil || usable > 0 {
			return first.Key, err
		}
		fresh, secret := newKey(account.ID, sdk.KeyRequest{TTLSeconds: 365 * day})
		created := evidence.NewDraft("key.create", sdk.OutcomeSucceeded, Change{ID: fresh.ID, Name: account.Name})
		return secret, cmp.Or(store.Insert(tx, fresh), s.Evidence.Append(tx, created))
	})
}

func (s *Service) insertFirstAccount(tx *store.Tx, first FirstTenant, ownerID string) (*serviceAccount, error) {
	settings := sdk.AccountSettings{OwnerID: ownerID, Scopes: append(slices.Clone(developerActions), sdk.ActionSecretsWrite), Policies: []string{"*"}, Secrets: []string{"*"}}
	if first.Account != "" {
		settings.Policies = []string{first.Account}
		settings.Scopes = slices.DeleteFunc(settings.Scopes, func(action string) bool { return action == sdk.ActionPoliciesWrite })
		if err := s.saveFirstPolicy(tx, first.Account, first.Policy, ownerID); err != nil {
			return nil, err
		}
	}
	account := newAccount(cmp.Or(first.Account, first.Name), settings)
	return account, store.Insert(tx, account)
}

// saveFirstPolicy leaves a name alone that has ever been used.
func (s *Service) saveFirstPolicy(tx *store.Tx, name, source, ownerID string) error {
	parsed, errParse := Parse(name, []byte(source))
	if used, err := store.Count[Revision](tx, named(name)); used > 0 || cmp.Or(errParse, err) != nil {
		return cmp.Or(errParse, err)
	}
	saved, _, err := save(tx, name, parsed, ownerID)
	if err != nil {
		return err
	}
	created := evidence.NewDraft("policy.put", sdk.OutcomeSucceeded, map[string]any{"digest": saved.Digest, "widens": true, "document": json.RawMessage(saved.Canonical)})
	created.Policy = saved.Layer().Name
	return s.Evidence.Append(tx, created)
}
