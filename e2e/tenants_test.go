package e2e

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
)

func TestSuspendAndResume(t *testing.T) {
	ctx, c := t.Context(), newCompany(t, shared, sdk.Quota{})
	task, agent := job(t, c.backend, sdk.TaskRequest{})
	b, neighbour := newBoxOn(t, c.backend, sdk.SessionRequest{TaskID: task.ID}), newBox(t, sdk.SessionRequest{})
	requireProblem(t, failure(c.operator.CreateTenant(ctx, sdk.TenantRequest{Name: c.Name})), sdk.CodeConflict)

	must(c.operator.ChangeTenant(ctx, c.Name, sdk.TenantChange{State: sdk.TenantSuspended}))(t)
	assert.Empty(t, traces(shared, b.ID))
	for _, caller := range []*sdk.Client{c.owner, c.backend} {
		requireProblem(t, failure(caller.CreateSession(ctx, sdk.SessionRequest{})), sdk.CodeTenantSuspended)
		requireProblem(t, failure(caller.GetSession(ctx, b.ID)), sdk.CodeTenantSuspended)
	}
	neighbour.sh("true")

	must(c.operator.ChangeTenant(ctx, c.Name, sdk.TenantChange{State: sdk.TenantActive}))(t)
	b.awaitEnd(sdk.EndSuspended)
	requireRefused(t, agent, "ended")
	newBoxOn(t, c.backend, sdk.SessionRequest{}).sh("true")
}

// dump returns every value in a database as text.
func dump(t *testing.T, db *sql.DB, listTables string) string {
	values := func(query string) (all []string) {
		rows := must(db.QueryContext(t.Context(), query))(t)
		defer rows.Close()
		for rows.Next() {
			row := make([]any, len(must(rows.Columns())(t)))
			for i := range row {
				row[i] = new(any)
			}
			require.NoError(t, rows.Scan(row...))
			for _, value := range row {
				all = append(all, fmt.Sprintf("%s", *value.(*any)))
			}
		}
		require.NoError(t, rows.Err())
		return all
	}
	var text []string
	for _, table := range values(listTables) {
		text = append(text, values("SELECT * FROM "+table)...)
	}
	return strings.Join(text, "\n")
}

func TestDeleteLeavesNothingOfATenant(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		dev := ownDeployment(t, "", "")
		db := must(sql.Open("sqlite", filepath.Join(dev.DataDir(), "server", "bulkhead.db")))(t)
		defer db.Close()
		testDelete(t, dev, func() string { return dump(t, db, "SELECT name FROM sqlite_master WHERE type = 'table'") })
	})
	t.Run("postgres", func(t *testing.T) {
		url := storetest.Postgres(t)
		db := must(sql.Open("pgx", url+"&bulkhead.tenant=*"))(t)
		defer db.Close()
		testDelete(t, ownDeployment(t, "database: "+url, ""), func() string {
			return dump(t, db, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
		})
	})
}

func testDelete(t *testing.T, dev *deployment, database func() string) {
	ctx, c := t.Context(), newCompany(t, dev.Dev, sdk.Quota{})
	_, agent := job(t, c.backend, sdk.TaskRequest{Customer: "c1"})
	b := newBoxOn(t, agent, sdk.SessionRequest{Labels: map[string]string{"a": "b"}, Env: map[string]string{"SECRET": "in-the-environment"}})
	assert.Equal(t, "in-the-environment", b.sh("echo $SECRET"))
	require.NoError(t, c.owner.SetQuota(ctx, sdk.QuotaRequest{Scope: sdk.ScopeCustomer, Subject: "c1", Quota: sdk.Quota{MaxCPUs: new(1.0)}}))
	invitation := must(c.owner.Invite(ctx, sdk.InvitationRequest{Roles: []string{sdk.RoleAuditor}}))(t)
	must(sdk.Collect(c.owner.GetUsage(ctx, sdk.UsageQuery{})))(t)

	connected := must(containerd.Connect(ctx, containerd.Socket(dev.Layout())))(t)
	defer connected.Close()
	hasNamespace := func() bool {
		return slices.Contains(must(connected.NamespaceService().List(ctx))(t), dev.Layout().Namespace(c.ID))
	}
	require.True(t, hasNamespace())
	stored := database()
	require.Contains(t, stored, c.ID)
	for _, secret := range []string{"in-the-environment", c.APIKey, b.Token, invitation.Code} {
		assert.False(t, strings.Contains(stored, secret), "%s can be read in the database", secret)
	}

	require.NoError(t, c.operator.DeleteTenant(ctx, c.ID))
	assert.False(t, strings.Contains(database(), c.ID))
	assert.Empty(t, traces(dev.Dev, b.ID))
	requireRefused(t, c.backend, "not known")
	requireProblem(t, failure(c.operator.GetTenant(ctx, c.ID)), sdk.CodeNotFound)
	eventually(t, "its namespace is removed", func() bool { return !hasNamespace() })
	newBoxOn(t, dev.Client, sdk.SessionRequest{}).sh("true")
}
