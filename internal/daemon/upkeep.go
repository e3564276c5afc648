package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// requireDatabase keeps a command from making a SQLite database because it was not given the server's configuration.
func (o Options) requireDatabase() error {
	if _, err := os.Stat(o.DatabaseLocation()); o.Database == "" && err != nil {
		return fmt.Errorf("%w; give the server's --config or --data-dir", err)
	}
	return nil
}

func (o Options) openExisting(ctx context.Context) (*store.DB, error) {
	if err := o.requireDatabase(); err != nil {
		return nil, err
	}
	return store.Open(ctx, o.DatabaseLocation())
}

// JoinToken is for whoever can reach the database, who is an operator in all but name.
func (o Options) JoinToken(ctx context.Context, by string, request sdk.JoinTokenRequest) (*sdk.JoinToken, error) {
	if request.Uses < 0 || request.Uses > 10_000 || request.TTLSeconds < 0 || request.TTLSeconds > 90*24*3600 {
		return nil, errors.New("a join token has 1 to 10000 uses, and lasts up to 90 days")
	}
	db, err := o.openExisting(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	fleet := scheduler.New(tenants.New(tenants.Config{DB: db, Log: o.Logger, Guard: &addrguard.Guard{}}), o.Worker.Lease)
	if err := fleet.EnsureDefaultPool(ctx, scheduler.OrdinaryTiers); err != nil {
		return nil, err
	}
	return fleet.CreateJoinToken(ctx, &tenants.Caller{Me: sdk.Me{Name: by, Operator: true}}, request)
}

// Rewrap returns how many tenants' keys it has put under the first master key.
func (o Options) Rewrap(ctx context.Context) (int, error) {
	master, err := o.MasterKeys()
	if err != nil {
		return 0, err
	}
	db, err := o.openExisting(ctx)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	return tenants.Rewrap(ctx, db, master)
}
