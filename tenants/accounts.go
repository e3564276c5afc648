package tenants

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	accountResource = "service account"
	accountPrefix   = "acc"
	maxAccounts     = 1000
)

// serviceAccount has no owner only if it is a tenant's first, until that has a member.
type serviceAccount struct {
	store.Owned
	ID        string `gorm:"primaryKey"`
	Name      string
	Settings  sdk.AccountSettings `gorm:"serializer:json"`
	CreatedAt time.Time
}

// View implements store.Listed.
func (a serviceAccount) View() (string, sdk.ServiceAccount) {
	return a.ID, sdk.ServiceAccount{ID: a.ID, Name: a.Name, AccountSettings: a.Settings, CreatedAt: a.CreatedAt}
}

func newAccount(name string, settings sdk.AccountSettings) *serviceAccount {
	account := &serviceAccount{ID: ids.New(accountPrefix), Name: name, Settings: sdk.AccountSettings{
		Scopes: defaultScopes, Tier: "development", Policies: []string{"default"}, Secrets: []string{},
	}}
	account.apply(settings)
	return account
}

// WithDefaults fills in what a new service account gets for the settings that are left out.
func WithDefaults(settings sdk.AccountSettings) sdk.AccountSettings {
	return newAccount("", settings).Settings
}

// CheckAccountName says what is wrong with a service account's name.
func CheckAccountName(name string) error { return checkName("name", name) }

func (a *serviceAccount) apply(change sdk.AccountSettings) {
	a.Settings.OwnerID, a.Settings.Tier = cmp.Or(change.OwnerID, a.Settings.OwnerID), cmp.Or(change.Tier, a.Settings.Tier)
	for list, changed := range map[*[]string][]string{
		&a.Settings.Scopes: change.Scopes, &a.Settings.Policies: change.Policies, &a.Settings.Secrets: change.Secrets,
	} {
		if changed != nil {
			*list = changed
		}
	}
}

func checkAccount(tx *store.Tx, settings sdk.AccountSettings) error {
	if scope, found := outside(settings.Scopes, accountActions); found {
		return problem.Invalid("scopes", "%.100q is not one of %s", scope, strings.Join(accountActions, ", "))
	}
	for field, names := range map[string][]string{"policies": settings.Policies, "secrets": settings.Secrets} {
		for _, name := range names {
			if name == "" || len(name) > 128 || CheckLine(field, name) != nil {
				return problem.Invalid(field, "%.100q is not a name or *", name)
			}
		}
	}
	if settings.OwnerID == "" {
		return nil
	}
	_, err := store.Find[member](tx, "member", settings.OwnerID, notRemoved)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return problem.Invalid("owner_id", "%.100q is not a member", settings.OwnerID)
	}
	return err
}

// actAs fills in a caller who has proved to be this account.
func (a *serviceAccount) actAs(tx *store.Tx, caller *Caller) error {
	caller.Kind, caller.ID, caller.Name = sdk.KindServiceAccount, a.ID, a.Name
	caller.Actions, caller.Binding = a.Settings.Scopes, new(Binding(a.Settings))
	// An account that nobody answers for does not work, even through an issuer.
	orphaned, err := store.Count[member](tx, store.ByID(a.Settings.OwnerID), store.Where("removed_at IS NOT NULL"))
	if err == nil && orphaned > 0 {
		return unauthenticated("the service account's owner was removed; an owner of the tenant must give it a new one")
	}
	return err
}

// CreateAccount creates a service account.
func (s *Service) CreateAccount(ctx context.Context, caller *Caller, request sdk.AccountRequest, idempotencyKey string) (*sdk.ServiceAccount, error) {
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, Change{Type: "account.create", Request: request}, func(tx *store.Tx) (*sdk.ServiceAccount, error) {
		request.OwnerID = cmp.Or(request.OwnerID, caller.ID)
		if err := cmp.Or(checkName("name", request.Name), checkAccount(tx, request.AccountSettings)); err != nil {
			return nil, err
		}
		fresh := newAccount(request.Name, request.AccountSettings)
		account, err := store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, request, func() (*serviceAccount, error) {
			return fresh, cmp.Or(store.RequireRoom[serviceAccount](tx, "service accounts", maxAccounts), store.Insert(tx, fresh))
		})
		if errors.Is(err, store.ErrDuplicate) {
			return nil, problem.New(sdk.CodeConflict, "there already is a service account named %q", request.Name)
		}
		return store.Show(account, err)
	})
}

// ListAccounts returns a page of the tenant's service accounts.
func (s *Service) ListAccounts(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.ServiceAccount], error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.Page[sdk.ServiceAccount], error) {
		return store.Page[serviceAccount](tx, paging)
	})
}

// GetAccount returns a service account by ID or name.
func (s *Service) GetAccount(ctx context.Context, caller *Caller, idOrName string) (*sdk.ServiceAccount, error) {
	return Read(ctx, s.DB, caller, sdk.ActionAccessRead, func(tx *store.Tx) (*sdk.ServiceAccount, error) {
		return store.Show(findNamed[serviceAccount](tx, accountResource, idOrName))
	})
}

// ChangeAccount sets the settings that change holds.
func (s *Service) ChangeAccount(ctx context.Context, caller *Caller, idOrName string, change sdk.AccountSettings) (*sdk.ServiceAccount, error) {
	deed := Change{Type: "account.change", Request: change, Narrows: new(false)}
	return Administer(ctx, s, caller, sdk.ActionAccessWrite, deed, func(tx *store.Tx) (*sdk.ServiceAccount, error) {
		account, err := findNamed[serviceAccount](tx, accountResource, idOrName)
		if err := cmp.Or(err, checkAccount(tx, change)); err != nil {
			return nil, err
		}
		was := account.Settings
		account.apply(change)
		now := account.Settings
		*deed.Narrows = now.OwnerID == was.OwnerID && now.Tier == was.Tier &&
			within(now.Scopes, was.Scopes) && within(now.Policies, was.Policies) && within(now.Secrets, was.Secrets)
		return store.Show(account, cmp.Or(store.Write(tx, account, "settings"), s.RulesChanged(tx, Affected{})))
	})
}

// DeleteAccount deletes a service account with its keys and its quota.
func (s *Service) DeleteAccount(ctx context.Context, caller *Caller, idOrName string) error {
	return s.revoke(ctx, caller, "account.delete", idOrName, func(tx *store.Tx) error {
		account, err := findNamed[serviceAccount](tx, accountResource, idOrName)
		if err != nil {
			return err
		}
		_, err = store.Delete[quota](tx, quotaOf(sdk.ScopeAccount, account.ID))
		return cmp.Or(err, remove[serviceAccount](tx, accountResource, account.ID), s.RulesChanged(tx, Affected{}))
	})
}

func accountsOf(tx *store.Tx, ownerID string) ([]serviceAccount, error) {
	accounts, err := store.List[serviceAccount](tx)
	return slices.DeleteFunc(accounts, func(a serviceAccount) bool { return a.Settings.OwnerID != ownerID }), err
}

// adoptAccounts gives the account that came with a tenant to its first owner.
// The operator has seen its key, so that key gets a day to be rotated.
func adoptAccounts(tx *store.Tx, ownerID string) error {
	accounts, err := accountsOf(tx, "")
	for _, account := range accounts {
		account.Settings.OwnerID = ownerID
		_, errKeys := store.Change[apiKey](tx, store.Set{"expires_at": after(day)}, store.Where("account_id = ? AND expires_at > ?", account.ID, after(day)))
		err = cmp.Or(err, errKeys, store.Write(tx, &account, "settings"))
	}
	return err
}
