package e2e

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devissuer"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// company is a tenant that is deleted when its test ends.
type company struct {
	*sdk.Tenant
	t   *testing.T
	dev *devproc.Dev
	// backend holds the key of the tenant's first service account.
	operator, owner, backend *sdk.Client
	ownerToken               string
}

func newCompany(t *testing.T, dev *devproc.Dev, quota sdk.Quota) *company {
	t.Helper()
	return newNamedCompany(t, dev, "company-"+rand.Text(), quota)
}

func newNamedCompany(t *testing.T, dev *devproc.Dev, name string, quota sdk.Quota) *company {
	t.Helper()
	c := &company{t: t, dev: dev, operator: dev.Client.WithToken(dev.AdminToken), ownerToken: strangerToken(t, dev, time.Hour)}
	c.Tenant = must(c.operator.CreateTenant(t.Context(), sdk.TenantRequest{Name: name, Quota: quota}))(t)
	t.Cleanup(func() {
		holds, _ := sdk.Collect(c.owner.ListHolds(context.Background()))
		for _, hold := range holds {
			_ = c.owner.ReleaseHold(context.Background(), hold.ID)
		}
		_ = c.operator.DeleteTenant(context.Background(), c.ID)
	})
	c.owner, c.backend = dev.Client.WithToken(c.ownerToken), dev.Client.WithToken(c.APIKey)
	must(c.owner.AcceptInvitation(t.Context(), c.OwnerInvitation))(t)
	return c
}

// must turns a call's two results into the first, in one expression.
func must[Value any](value Value, err error) func(*testing.T) Value {
	return func(t *testing.T) Value {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// failure is the error of a call whose other result does not matter.
func failure[Value any](_ Value, err error) error { return err }

// strangerToken is that of a new person, signed with the built-in issuer's key.
func strangerToken(t *testing.T, dev *devproc.Dev, lifetime time.Duration) string {
	seed := must(seal.LoadKey(filepath.Join(dev.DataDir(), "server", "master.key")))(t).Derive("built-in issuer")
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: ed25519.NewKeyFromSeed(seed[:])}, nil))(t)
	return must(jwt.Signed(signer).Claims(jwt.Claims{
		Issuer: devissuer.Name, Subject: rand.Text(), Audience: jwt.Audience{devissuer.Audience},
		Expiry: jwt.NewNumericDate(time.Now().Add(lifetime)),
	}).Serialize())(t)
}

// hire invites a new person, and returns their token and their ID.
func (c *company) hire(role string) (token, id string) {
	c.t.Helper()
	token = strangerToken(c.t, c.dev, time.Hour)
	invitation := must(c.owner.Invite(c.t.Context(), sdk.InvitationRequest{Roles: []string{role}}))(c.t)
	return token, must(c.as(token).AcceptInvitation(c.t.Context(), invitation.Code))(c.t).ID
}

func (c *company) as(token string) *sdk.Client { return c.dev.Client.WithToken(token) }

// account adds a service account, and returns a key of it.
func (c *company) account(settings sdk.AccountSettings) *sdk.APIKey {
	c.t.Helper()
	account := must(c.owner.CreateAccount(c.t.Context(), sdk.AccountRequest{Name: rand.Text(), AccountSettings: settings}))(c.t)
	return must(c.owner.CreateKey(c.t.Context(), account.ID, sdk.KeyRequest{}))(c.t)
}

// job starts a task, and returns it with a client that holds a token of it.
func job(t *testing.T, owner *sdk.Client, request sdk.TaskRequest) (*sdk.Task, *sdk.Client) {
	t.Helper()
	request.Purpose = t.Name()
	task := must(owner.CreateTask(t.Context(), request))(t)
	return task, owner.WithToken(must(owner.MintToken(t.Context(), task.ID, sdk.TokenRequest{}))(t).Token)
}

func requireRefused(t *testing.T, client *sdk.Client, cause string) {
	t.Helper()
	require.Contains(t, requireProblem(t, failure(client.GetMe(t.Context())), sdk.CodeUnauthenticated).Detail, cause)
}
