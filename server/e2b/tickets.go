package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// ticket stands for its maker's key on a route that E2B's clients send no key to. It is
// sealed, so it is good for its one purpose alone, and only while that key is.
type ticket struct {
	Key       string
	ExpiresAt time.Time
}

const ticketPrefix = tenants.TicketPrefix + "_"

func (c call) issueTicket(purpose string, life time.Duration) (string, error) {
	key, errKey := apiKey(c.r)
	sealed, err := store.View(c.ctx, c.Tenants.DB, c.caller.Scope(), func(tx *store.Tx) ([]byte, error) {
		return c.seal(tx, "e2b ticket for "+purpose, ticket{key, time.Now().Add(life)})
	})
	return ticketPrefix + c.caller.TenantID + base64.RawURLEncoding.EncodeToString(sealed), cmp.Or(errKey, err)
}

func (d *Door) redeemTicket(ctx context.Context, purpose, given string) (key string, _ error) {
	given = strings.TrimPrefix(given, ticketPrefix)
	tenantID := given[:min(len(given), ids.Length)]
	sealed, err := base64.RawURLEncoding.DecodeString(given[len(tenantID):])
	var opened ticket
	if err == nil && ids.Valid(tenantID) {
		_, err = store.View(ctx, d.Tenants.DB, store.Tenant(tenantID), func(tx *store.Tx) (any, error) {
			return nil, d.open(tx, "e2b ticket for "+purpose, sealed, &opened)
		})
	}
	if err != nil || time.Now().After(opened.ExpiresAt) {
		return "", problem.New(sdk.CodeUnauthenticated, "the token is not for this, or has expired")
	}
	return opened.Key, nil
}
