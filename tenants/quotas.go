package tenants

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const maxQuotas = 100_000

// quota is one that a tenant has delegated. The tenant's own is on its row.
type quota struct {
	store.Owned
	ID             string `gorm:"primaryKey"`
	Scope, Subject string
	Quota          sdk.Quota `gorm:"serializer:json"`
}

// TableName is given because GORM takes "quota" for a plural.
func (quota) TableName() string { return "quotas" }

// View implements store.Listed.
func (q quota) View() (string, Applied) { return q.ID, Applied{q.Scope, q.Subject, q.Quota} }

func quotaOf(scope, subject string) store.Clause {
	return store.Where("scope = ? AND subject = ?", scope, subject)
}

// Applied is a quota with what it applies to.
type Applied struct {
	Scope, Subject string
	sdk.Quota
}

// Covers is the condition on the rows, of any table with a Holder, that count against the quota.
func (a Applied) Covers() store.Clause {
	switch a.Scope {
	case sdk.ScopeAccount:
		return store.Where("identity_id = ?", a.Subject)
	case sdk.ScopeCustomer:
		return store.Where("customer = ?", a.Subject)
	case sdk.ScopeTask:
		return store.Where("task_id = ?", a.Subject)
	default:
		return store.Where("tenant_id = ?", a.Subject)
	}
}

// Check fails if used and requested together are over a limit of the quota.
// retryAfter is when that may have changed; zero means that waiting cannot help.
func Check[Number int64 | float64](a Applied, name string, limit *Number, used, requested Number, retryAfter time.Duration) error {
	// CPUs are sums of thousandths, which floats hold only nearly.
	const slack = 1e-9
	if limit == nil || float64(used+requested) <= float64(*limit)+slack {
		return nil
	}
	excess := sdk.QuotaExcess{
		Name: name, Scope: a.Scope, Subject: a.Subject, Limit: float64(*limit), Used: float64(used), Requested: float64(requested),
	}
	plain := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	refusal := problem.New(sdk.CodeQuotaExceeded, "%s of %s %q is %s: %s used, and this needs %s more",
		name, a.Scope, a.Subject, plain(excess.Limit), plain(excess.Used), plain(excess.Requested))
	refusal.Quota, refusal.Retryable = &excess, retryAfter > 0 && requested <= *limit
	if refusal.Retryable {
		refusal.RetryAfterSeconds = int64(math.Ceil(retryAfter.Seconds()))
		refusal.Detail += fmt.Sprintf("; retry in %d s", refusal.RetryAfterSeconds)
	} else {
		refusal.Detail += "; waiting will not help"
	}
	return refusal
}

// QuotasFor returns every quota that a task's work must fit.
func QuotasFor(tx *store.Tx, holder Holder, budget sdk.Quota) ([]Applied, error) {
	home, err := store.Get[tenant](tx, store.ByID(tx.TenantID()))
	if err != nil {
		return nil, err
	}
	return home.quotasFor(tx, holder, budget)
}

func (t *tenant) quotasFor(tx *store.Tx, holder Holder, budget sdk.Quota) ([]Applied, error) {
	delegated, err := store.List[quota](tx, store.Where("(scope = ? AND subject = ?) OR (scope = ? AND subject IN (?, ?))",
		sdk.ScopeAccount, holder.IdentityID, sdk.ScopeCustomer, holder.Customer, sdk.EveryCustomer))
	account, customer := Applied{Scope: sdk.ScopeAccount, Subject: holder.IdentityID}, Applied{Scope: sdk.ScopeCustomer, Subject: holder.Customer}
	for _, row := range delegated {
		switch {
		case row.Scope == sdk.ScopeAccount:
			account.Quota = row.Quota
		case holder.Customer != "" && (row.Subject == holder.Customer || customer.Quota == sdk.Quota{}):
			customer.Quota = row.Quota
		}
	}
	all := []Applied{{sdk.ScopeTask, holder.TaskID, budget}, customer, account, {sdk.ScopeTenant, t.ID, t.Quota}}
	return slices.DeleteFunc(all, func(a Applied) bool { return a.Quota == sdk.Quota{} }), err
}

// CheckCustomer says what is wrong with a customer's name.
func CheckCustomer(field, customer string) error {
	if customer == sdk.EveryCustomer || customer != strings.TrimSpace(customer) {
		return problem.Invalid(field, "a customer's name cannot be *, or begin or end with a space")
	}
	return CheckLine(field, customer)
}

// SetQuota delegates a quota, or removes it if it is empty. The tenant's own
// still holds above it.
func (s *Service) SetQuota(ctx context.Context, caller *Caller, request sdk.QuotaRequest) error {
	// An account could otherwise lift its own.
	action := sdk.ActionAccessWrite
	if request.Scope == sdk.ScopeCustomer {
		action = sdk.ActionCustomersWrite
	}
	_, err := Administer(ctx, s, caller, action, Change{Type: "quota.set", Request: request}, func(tx *store.Tx) (*quota, error) {
		row := &quota{ID: ids.New("quo"), Scope: request.Scope, Subject: request.Subject, Quota: request.Quota}
		if row.Scope == sdk.ScopeAccount {
			account, err := findNamed[serviceAccount](tx, accountResource, row.Subject)
			if err != nil {
				return nil, err
			}
			row.Subject = account.ID
		} else if err := CheckCustomer("subject", row.Subject); err != nil && row.Subject != sdk.EveryCustomer {
			return nil, err
		}
		if _, err := store.Delete[quota](tx, quotaOf(row.Scope, row.Subject)); err != nil || row.Quota == (sdk.Quota{}) {
			return nil, err
		}
		return row, cmp.Or(store.RequireRoom[quota](tx, "quotas", maxQuotas), store.Insert(tx, row))
	})
	return err
}

// ListQuotas returns a page of the delegated quotas. The first begins with the tenant's own.
func ListQuotas(tx *store.Tx, paging store.Paging) (*sdk.Page[Applied], error) {
	page, err := store.Page[quota](tx, paging)
	if err != nil || paging.Cursor != "" {
		return page, err
	}
	home, err := store.Get[tenant](tx, store.ByID(tx.TenantID()))
	if err != nil {
		return nil, err
	}
	page.Items = slices.Insert(page.Items, 0, Applied{sdk.ScopeTenant, home.ID, home.Quota})
	return page, nil
}
