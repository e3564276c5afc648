package tenants

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type tenant struct {
	ID    string
	Name  string
	State string
	Quota sdk.Quota `gorm:"serializer:json"`
	// WrappedKey is the tenant's key, sealed with the master key.
	WrappedKey []byte
	CreatedAt  time.Time
}

// View implements store.Listed.
func (t tenant) View() (string, sdk.Tenant) {
	return t.ID, sdk.Tenant{ID: t.ID, Name: t.Name, State: t.State, Quota: t.Quota, CreatedAt: t.CreatedAt}
}

func (t *tenant) requireActive() error {
	if t.State != sdk.TenantActive {
		return problem.New(sdk.CodeTenantSuspended, "the tenant is %s; ask the operator", t.State)
	}
	return nil
}

// Lock makes transactions of one tenant take turns. It comes before any other lock.
func Lock(tx *store.Tx) error {
	_, err := lock(tx)
	return err
}

func lock(tx *store.Tx) (*tenant, error) {
	return store.Get[tenant](tx, store.ByID(tx.TenantID()), store.ForUpdate)
}

// LockActive is Lock for admitting something new, which a suspended tenant cannot.
func LockActive(tx *store.Tx) error {
	locked, err := lock(tx)
	if err != nil {
		return err
	}
	return locked.requireActive()
}

// CreateTenant returns a tenant with its first key and its first owner's
// invitation. A repeat of the same attempt returns it without them.
func (s *Service) CreateTenant(ctx context.Context, caller *Caller, request sdk.TenantRequest, idempotencyKey string) (*sdk.Tenant, error) {
	if err := cmp.Or(caller.RequireOperator(), checkName("name", request.Name)); err != nil {
		return nil, err
	}
	attempt := caller.Attempt(idempotencyKey)
	taken := problem.New(sdk.CodeConflict, "there already is a tenant named %q", request.Name)
	created, err := store.Commit(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Tenant, error) {
		if existing, err := store.Maybe[tenant](tx, store.Where("name = ?", request.Name)); err != nil {
			return nil, err
		} else if existing != nil {
			if earlierID, err := attempt.Claim(tx.Within(existing.ID), existing.ID, request); err != nil || earlierID == "" {
				return nil, cmp.Or(err, error(taken))
			}
			return store.ItemOf(existing), nil
		}
		row, err := s.insertTenant(tx, request)
		if err != nil {
			return nil, err
		}
		tx = tx.Within(row.ID)
		if _, err := attempt.Claim(tx, row.ID, request); err != nil {
			return nil, err
		}
		if err := s.Evidence.Append(tx, caller.Deed("tenant.create", request)); err != nil {
			return nil, err
		}
		return handOver(tx, row)
	})
	if errors.Is(err, store.ErrDuplicate) {
		return nil, taken
	}
	return created, err
}

func (s *Service) insertTenant(tx *store.Tx, request sdk.TenantRequest) (*tenant, error) {
	row, key := &tenant{ID: ids.New("ten"), Name: request.Name, State: sdk.TenantActive, Quota: request.Quota}, seal.NewKey()
	row.WrappedKey = s.MasterKey.Seal(row.ID, key[:])
	return row, store.Insert(tx, row)
}

// handOver makes the two secrets by which a new tenant takes over from the operator.
func handOver(tx *store.Tx, row *tenant) (*sdk.Tenant, error) {
	account := newAccount("default", sdk.AccountSettings{})
	if err := store.Insert(tx, account); err != nil {
		return nil, err
	}
	key, secret := newKey(account.ID, sdk.KeyRequest{})
	invited, code := newInvitation(sdk.RoleOperator, sdk.InvitationRequest{
		Roles: []string{sdk.RoleOwner}, Note: "the first owner", TTLSeconds: 90 * day,
	})
	created := store.ItemOf(row)
	created.APIKey, created.OwnerInvitation = secret, code
	return created, errors.Join(store.Insert(tx, key), store.Insert(tx, invited))
}

// ListTenants returns a page of all tenants.
func (s *Service) ListTenants(ctx context.Context, caller *Caller, paging store.Paging) (*sdk.Page[sdk.Tenant], error) {
	if err := caller.RequireOperator(); err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Page[sdk.Tenant], error) {
		return store.Page[tenant](tx, paging)
	})
}

// GetTenant returns a tenant by ID or name.
func (s *Service) GetTenant(ctx context.Context, caller *Caller, idOrName string) (*sdk.Tenant, error) {
	if err := caller.RequireOperator(); err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Tenant, error) {
		return store.Show(findNamed[tenant](tx, "tenant", idOrName))
	})
}

// ChangeTenant sets a tenant's state or quota. The caller then ends the sessions
// of one that is not active.
func (s *Service) ChangeTenant(ctx context.Context, caller *Caller, idOrName string, change sdk.TenantChange) (*sdk.Tenant, error) {
	if err := caller.RequireOperator(); err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, store.Platform, func(tx *store.Tx) (*sdk.Tenant, error) {
		row, err := findNamed[tenant](tx, "tenant", idOrName, store.ForUpdate)
		if err != nil {
			return nil, err
		}
		if row.State == sdk.TenantDeleting && change.State != sdk.TenantDeleting {
			return nil, problem.New(sdk.CodeConflict, "the tenant is being deleted")
		}
		row.State, row.Quota = cmp.Or(change.State, row.State), *cmp.Or(change.Quota, &row.Quota)
		tx = tx.Within(row.ID)
		s.accessChanged(tx)
		if row.State == sdk.TenantDeleting {
			err = evidence.RequireNoHold(tx)
		}
		if deed := caller.Deed("tenant.change", change); row.State == sdk.TenantActive {
			err = s.Evidence.Append(tx, deed)
		} else {
			s.Evidence.Note(tx, deed)
		}
		return store.ItemOf(row), cmp.Or(err, store.Write(tx, row, "state", "quota"))
	})
}

// Inactive is the condition on rows whose tenant is suspended or being deleted.
var Inactive = store.Where("tenant_id IN (SELECT id FROM tenants WHERE state <> ?)", sdk.TenantActive)

// ActiveAmong returns those of some IDs that are an active tenant's.
func ActiveAmong(tx *store.Tx, tenantIDs []string) ([]string, error) {
	return store.Aggregate[tenant, []string](tx, "id", store.Where("id IN ? AND state = ?", tenantIDs, sdk.TenantActive))
}

// Purge deletes each tenant that is being deleted and has no sandbox left, with
// all of its rows and its key.
func (s *Service) Purge(ctx context.Context) error {
	ready := store.Where("state = ? AND id NOT IN (SELECT tenant_id FROM reservations)", sdk.TenantDeleting)
	doomed, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]tenant, error) { return store.List[tenant](tx, ready) })
	for _, row := range doomed {
		purge := func(tx *store.Tx) error {
			s.accessChanged(tx)
			tx.OnCommit(func() { s.keys.Delete(row.ID); s.issuers.forget(row.ID) })
			errBlobs := s.Evidence.Forget(ctx, tx)
			_, err := store.Delete[tenant](tx, store.ByID(row.ID), ready)
			return cmp.Or(errBlobs, err)
		}
		// The cascade locks every row, so on Postgres it can deadlock with the tenant's last records.
		failed := s.DB.Update(ctx, store.Tenant(row.ID), purge)
		for attempt := 0; failed != nil && attempt < 3; attempt++ {
			failed = s.DB.Update(ctx, store.Tenant(row.ID), purge)
		}
		err = errors.Join(err, failed)
	}
	return err
}
