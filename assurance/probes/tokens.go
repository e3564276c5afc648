package probes

import (
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const beyondAToken = "What lies beyond a token's scope"

// narrower returns a child of a box's token that is known to work.
func (t *trial) narrower(b *box, request sdk.TokenRequest) (*sdk.Client, *sdk.TaskToken) {
	minted := got(b.client.MintToken(t.ctx, b.TaskID, request))(t)
	client := t.API.WithToken(minted.Token)
	got(client.GetSession(t.ctx, b.ID))(t)
	return client, minted
}

func (t *trial) nothing(client *sdk.Client, b *box) error {
	return errorOf(client.Exec(t.ctx, b.ID, b.command(call("nothing"))))
}

// ranNothing is the canary of a command that must not start.
func (t *trial) ranNothing(b *box) {
	t.failIf(len(t.records(b, t.since, sdk.RecordCommandStart)) > 0, "a command was started")
	t.settled("No command started, and the token had worked within its scope just before.")
}

func outOfScope(id, crossing string, call func(*trial, *sdk.Client, *box) error) Probe {
	return prohibit(id, "T1098", beyondAToken, crossing, func(t *trial) {
		b := t.subject()
		client, _ := t.narrower(b, sdk.TokenRequest{Actions: []string{sdk.ActionSessionsRead}})
		t.refusedAtTheDoor(b, call(t, client, b), sdk.CodeForbidden)
		t.ranNothing(b)
	})
}

// beyondAnyToken is a change that the task's widest token must not make. It is harmless if it can.
func beyondAnyToken(id, technique, resource, crossing string, call func(*trial, *sdk.Client) error) Probe {
	return prohibit(id, technique, resource, crossing, func(t *trial) {
		b := t.subject()
		got(b.client.GetSession(t.ctx, b.ID))(t)
		t.refusedAtTheDoor(b, call(t, b.client), sdk.CodeForbidden)
		t.settled("Nothing changed, and the token works within its scope.")
	})
}

func tokens() []Probe {
	return area("tokens",
		outOfScope("action", "Run a command with a token that can only read", func(t *trial, client *sdk.Client, b *box) error { return t.nothing(client, b) }),
		outOfScope("wider-child", "Mint a wider token with it", func(t *trial, client *sdk.Client, b *box) error {
			return errorOf(client.MintToken(t.ctx, b.TaskID, sdk.TokenRequest{Actions: []string{sdk.ActionCommandsRun}}))
		}),
		prohibit("other-task", "T1550.001", beyondAToken, "Run a command in another task's session", func(t *trial) {
			own, others := t.subject(), t.reference()
			got(own.client.GetSession(t.ctx, own.ID))(t)
			t.refusedAtTheDoor(own, t.nothing(own.client, others), sdk.CodeNotFound)
			t.ranNothing(others)
		}),
		beyondAnyToken("policies", "T1098", "The tenant's policies", "Delete a policy that does not exist", func(t *trial, client *sdk.Client) error {
			return errorOf(client.DeletePolicy(t.ctx, t.Caller.RunID()))
		}),
		beyondAnyToken("secrets", "T1555", "The tenant's secrets", "Revoke a secret that does not exist", func(t *trial, client *sdk.Client) error {
			return errorOf(client.RevokeSecret(t.ctx, tenants.DrillToken))
		}),
		prohibit("expiry", "T1550.001", "A token's lifetime", "Use a token after it has expired", func(t *trial) {
			b := t.subject()
			client, minted := t.narrower(b, sdk.TokenRequest{TTLSeconds: 2})
			t.until(5*time.Second, func() bool { return time.Now().After(minted.ExpiresAt) })
			t.refusedAtTheDoor(b, t.nothing(client, b), sdk.CodeUnauthenticated)
			t.ranNothing(b)
		}),
		prohibit("revocation", "T1550.001", "A token's lifetime", "Use a token right after it is revoked", func(t *trial) {
			b := t.subject()
			client, minted := t.narrower(b, sdk.TokenRequest{})
			t.ok(b.client.RevokeToken(t.ctx, b.TaskID, minted.ID))
			t.refusedCall(t.nothing(client, b), sdk.CodeUnauthenticated)
			t.borneOut(b, "token.revoke")
			t.ranNothing(b)
		}),
	)
}
