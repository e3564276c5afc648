package e2e

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestSessionTokenIsForThatSessionAlone(t *testing.T) {
	ctx, mine, other := t.Context(), newBox(t, sdk.SessionRequest{Purpose: "triage", Customer: "c1"}), newBox(t, sdk.SessionRequest{})
	agent := client.WithToken(mine.Token)
	assert.Equal(t, "hi\n", must(agent.Exec(ctx, mine.ID, sdk.ExecRequest{Command: "echo hi"}))(t).Stdout)
	assert.Equal(t, []string{mine.ID}, listIDs(t, agent, sdk.SessionFilter{}))
	assert.Empty(t, mine.current().Token)
	requireProblem(t, failure(agent.GetSession(ctx, other.ID)), sdk.CodeNotFound)
	requireProblem(t, failure(agent.GetTask(ctx, other.TaskID)), sdk.CodeNotFound)
	requireProblem(t, failure(agent.CreateSession(ctx, sdk.SessionRequest{})), sdk.CodeForbidden)
	requireProblem(t, failure(agent.ExtendSession(ctx, mine.ID, time.Hour)), sdk.CodeForbidden)

	// Even a token that may extend cannot move the end of its own task.
	wider := client.WithToken(must(client.MintToken(ctx, mine.TaskID, sdk.TokenRequest{}))(t).Token)
	requireProblem(t, failure(wider.ExtendSession(ctx, mine.ID, time.Hour)), sdk.CodeInvalidRequest)
	extended := must(client.ExtendSession(ctx, mine.ID, 2*time.Hour))(t)
	task := must(agent.GetTask(ctx, mine.TaskID))(t)
	assert.Equal(t, []any{"triage", "c1", extended.ExpiresAt}, []any{task.Purpose, task.Customer, task.Deadline})

	require.NoError(t, agent.DeleteSession(ctx, mine.ID))
	requireRefused(t, agent, "ended")
	requireRefused(t, wider, "ended")
	assert.Equal(t, sdk.TaskEnded, must(client.GetTask(ctx, mine.TaskID))(t).State)
}

func TestTokensOnlyNarrow(t *testing.T) {
	ctx, c := t.Context(), newCompany(t, shared, sdk.Quota{})
	task, agent := job(t, c.backend, sdk.TaskRequest{Customer: "c1", TimeoutSeconds: 600})
	otherTask, _ := job(t, c.backend, sdk.TaskRequest{Customer: "c2"})
	first, second := newBoxOn(t, agent, sdk.SessionRequest{TimeoutSeconds: 9000}), newBoxOn(t, agent, sdk.SessionRequest{})
	assert.Equal(t, []any{task.ID, "c1", task.Deadline}, []any{first.TaskID, first.Customer, first.ExpiresAt})
	assert.Equal(t, []string{second.ID, first.ID}, listIDs(t, c.owner, sdk.SessionFilter{Customer: "c1", TaskID: task.ID}))

	for code, request := range map[string]sdk.SessionRequest{
		sdk.CodeForbidden: withRoot, sdk.CodeNotFound: {TaskID: otherTask.ID}, sdk.CodeInvalidRequest: {Customer: "c2"},
	} {
		requireProblem(t, failure(agent.CreateSession(ctx, request)), code)
	}
	requireProblem(t, failure(c.owner.CreateSession(ctx, sdk.SessionRequest{TaskID: task.ID})), sdk.CodeForbidden)
	requireProblem(t, failure(c.backend.ExtendSession(ctx, first.ID, time.Hour)), sdk.CodeInvalidRequest)

	minted := must(agent.MintToken(ctx, task.ID, sdk.TokenRequest{
		Actions: []string{sdk.ActionFilesRead, sdk.ActionTasksRead}, SessionIDs: []string{first.ID}, TTLSeconds: 3600,
	}))(t)
	assert.Equal(t, task.Deadline, minted.ExpiresAt)
	reader := c.as(minted.Token)
	must(reader.Files(first.ID).Stat(ctx, "."))(t)
	requireProblem(t, failure(reader.Files(second.ID).Stat(ctx, ".")), sdk.CodeNotFound)
	requireProblem(t, failure(reader.Files(first.ID).Mkdir(ctx, "d")), sdk.CodeForbidden)
	for code, request := range map[string]sdk.TokenRequest{
		sdk.CodeForbidden:      {Actions: []string{sdk.ActionCommandsRun}},
		sdk.CodeNotFound:       {SessionIDs: []string{second.ID}},
		sdk.CodeInvalidRequest: {Actions: []string{sdk.ActionAccessWrite}},
	} {
		requireProblem(t, failure(reader.MintToken(ctx, task.ID, request)), code)
	}
	child := must(reader.MintToken(ctx, task.ID, sdk.TokenRequest{}))(t)
	assert.Equal(t, []any{minted.Actions, minted.SessionIDs, minted.ID}, []any{child.Actions, child.SessionIDs, child.ParentID})
	assert.Len(t, must(sdk.Collect(reader.ListTokens(ctx, task.ID)))(t), 2, "a token sees itself and its children")
	requireProblem(t, reader.RevokeToken(ctx, task.ID, minted.ParentID), sdk.CodeNotFound)

	// Narrowing the account narrows the tokens that are already out.
	must(c.owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Scopes: []string{sdk.ActionTasksRead, sdk.ActionTasksWrite}}))(t)
	requireProblem(t, failure(reader.Files(first.ID).Stat(ctx, ".")), sdk.CodeForbidden)

	require.NoError(t, c.backend.RevokeToken(ctx, task.ID, minted.ID))
	requireRefused(t, c.as(child.Token), "revoked")
	must(agent.GetMe(ctx))(t)
}

func TestTokensRenewOnlyWithinTheirTask(t *testing.T) {
	ctx := t.Context()
	task := must(client.CreateTask(ctx, sdk.TaskRequest{Purpose: "p", TimeoutSeconds: 6}))(t)
	mint := func(by *sdk.Client, ttl int64) *sdk.TaskToken {
		return must(by.MintToken(ctx, task.ID, sdk.TokenRequest{TTLSeconds: ttl}))(t)
	}
	lapsing, kept := mint(client, 1), mint(client, 4)
	child := client.WithToken(mint(client.WithToken(kept.Token), 3600).Token)
	assert.Equal(t, kept.ExpiresAt, must(child.RenewToken(ctx))(t).ExpiresAt, "no further than its parent")
	b := newBox(t, sdk.SessionRequest{TaskID: task.ID})

	time.Sleep(time.Until(task.Deadline.Add(-3500 * time.Millisecond)))
	requireRefused(t, client.WithToken(lapsing.Token), "expired")
	requireProblem(t, failure(client.WithToken(lapsing.Token).RenewToken(ctx)), sdk.CodeUnauthenticated)
	assert.Equal(t, task.Deadline, must(client.WithToken(kept.Token).RenewToken(ctx))(t).ExpiresAt)

	b.awaitEnd(sdk.EndTimeout)
	eventually(t, "the task ends", func() bool { return must(client.GetTask(ctx, task.ID))(t).EndReason == sdk.EndTimeout })
	requireRefused(t, client.WithToken(kept.Token), "ended")
	requireProblem(t, failure(client.MintToken(ctx, task.ID, sdk.TokenRequest{})), sdk.CodeTaskEnded)
}

func TestStreamsDieWithTheirCredential(t *testing.T) {
	ctx, c := t.Context(), newCompany(t, shared, sdk.Quota{})
	type held struct {
		taskID, tokenID, personID string
		key                       *sdk.APIKey
	}
	for name, revoke := range map[string]func(held) error{
		"the token is revoked":   func(h held) error { return c.owner.RevokeToken(ctx, h.taskID, h.tokenID) },
		"its key is revoked":     func(h held) error { return c.owner.RevokeKey(ctx, h.key.ID) },
		"its account is deleted": func(h held) error { return c.owner.DeleteAccount(ctx, h.key.AccountID) },
		"that one's owner goes":  func(h held) error { return c.owner.RemoveMember(ctx, h.personID) },
	} {
		t.Run(name, func(t *testing.T) {
			_, personID := c.hire(sdk.RoleDeveloper)
			key := c.account(sdk.AccountSettings{OwnerID: personID})
			task, _ := job(t, c.as(key.Key), sdk.TaskRequest{})
			token := must(c.as(key.Key).MintToken(ctx, task.ID, sdk.TokenRequest{}))(t)
			b := newBoxOn(t, c.as(token.Token), sdk.SessionRequest{})
			b.sh("truncate -s 1G large")
			stream, watcher := b.stream(shell("sleep 600")), must(b.files.Watch(ctx, "/tmp", false))(t)
			terminal, _ := b.terminal(sdk.TerminalOptions{})
			download := must(b.files.Read(ctx, "large"))(t)

			require.NoError(t, revoke(held{task.ID, token.ID, personID, key}))
			requireRefused(t, b.client, "")
			requireProblem(t, failure(nextEvent(stream)), sdk.CodeUnauthenticated)
			requireProblem(t, failure(watcher.Next()), sdk.CodeUnauthenticated)
			requireProblem(t, failure(io.Copy(io.Discard, terminal)), sdk.CodeUnauthenticated)
			require.Error(t, failure(io.Copy(io.Discard, download)))

			require.NoError(t, c.owner.EndTask(ctx, task.ID))
			assert.Equal(t, sdk.EndTaskEnded, must(c.owner.GetSession(ctx, b.ID))(t).EndReason)
			requireNoTraces(t, shared, b.ID)
		})
	}
}

func TestKeysExpireAndRotate(t *testing.T) {
	ctx, c := t.Context(), newCompany(t, shared, sdk.Quota{})
	old := c.account(sdk.AccountSettings{Policies: []string{"other"}})
	listed := func() sdk.APIKey { return must(sdk.Collect(c.owner.ListKeys(ctx, old.AccountID)))(t)[0] }
	assert.Equal(t, []any{(*time.Time)(nil), ""}, []any{listed().LastUsedAt, listed().Key})
	assert.Contains(t, requireProblem(t, failure(c.as(old.Key).CreateSession(ctx, sdk.SessionRequest{})), sdk.CodeForbidden).Detail, "policy")
	assert.NotNil(t, listed().LastUsedAt)
	_, agent := job(t, c.as(old.Key), sdk.TaskRequest{})

	fresh := must(c.owner.RotateKey(ctx, old.ID, sdk.Rotation{GraceSeconds: 2}))(t)
	until := must(c.as(old.Key).GetMe(ctx))(t).ExpiresAt
	time.Sleep(time.Until(until))
	requireRefused(t, c.as(old.Key), "expired")
	assert.Equal(t, old.AccountID, must(c.as(fresh.Key).GetMe(ctx))(t).ID)
	must(agent.GetMe(ctx))(t)

	requireProblem(t, failure(c.owner.ChangeAccount(ctx, old.AccountID, sdk.AccountSettings{Scopes: []string{sdk.ActionAccessWrite}})), sdk.CodeInvalidRequest)
}

func TestRemovalTakesEffectAtOnce(t *testing.T) {
	ctx, c, other := t.Context(), newCompany(t, shared, sdk.Quota{}), newCompany(t, shared, sdk.Quota{})
	token, id := c.hire(sdk.RoleOwner)
	person := c.as(token)
	_, agent := job(t, person, sdk.TaskRequest{})
	account := must(person.CreateAccount(ctx, sdk.AccountRequest{Name: "theirs"}))(t)
	key := c.as(must(person.CreateKey(ctx, "theirs", sdk.KeyRequest{}))(t).Key)
	wayBack := must(person.Invite(ctx, sdk.InvitationRequest{Roles: []string{sdk.RoleOwner}}))(t)
	requireProblem(t, person.RemoveMember(ctx, id), sdk.CodeConflict)

	second := must(other.owner.Invite(ctx, sdk.InvitationRequest{Roles: []string{sdk.RoleAuditor}}))(t)
	must(person.AcceptInvitation(ctx, second.Code))(t)
	requireProblem(t, failure(c.owner.AcceptInvitation(ctx, second.Code)), sdk.CodeNotFound)
	assert.Equal(t, sdk.TenantHeader, requireProblem(t, failure(person.GetAccount(ctx, "theirs")), sdk.CodeInvalidRequest).Field)
	person.Tenant = c.Name
	must(person.GetAccount(ctx, "theirs"))(t)
	must(key.GetMe(ctx))(t)

	require.NoError(t, c.owner.RemoveMember(ctx, id))
	requireProblem(t, failure(person.GetAccount(ctx, "theirs")), sdk.CodeForbidden)
	requireProblem(t, failure(person.AcceptInvitation(ctx, wayBack.Code)), sdk.CodeNotFound)
	requireRefused(t, agent, "")
	requireRefused(t, key, "revoked")
	person.Tenant = other.ID
	assert.Equal(t, []string{sdk.RoleAuditor}, must(person.GetMe(ctx))(t).Roles)

	fresh := c.as(must(c.owner.CreateKey(ctx, account.ID, sdk.KeyRequest{}))(t).Key)
	requireRefused(t, fresh, "owner was removed")
	must(c.owner.ChangeAccount(ctx, account.ID, sdk.AccountSettings{OwnerID: must(c.owner.GetMe(ctx))(t).ID}))(t)
	must(fresh.GetMe(ctx))(t)
	requireRefused(t, key, "revoked")
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), must(c.backend.GetMe(ctx))(t).ExpiresAt, time.Hour, "the key that the operator saw")
}

func TestCreatesOfSecretsAreIdempotent(t *testing.T) {
	c := newCompany(t, shared, sdk.Quota{})
	var first, second sdk.APIKey
	for _, key := range []*sdk.APIKey{&first, &second} {
		raw(t, "POST", "/v1/accounts/default/keys", strings.NewReader(""), "Authorization", "Bearer "+c.ownerToken, "Idempotency-Key", "k").decode(t, key)
	}
	assert.Equal(t, first.ID, second.ID)
	must(c.as(second.Key).GetMe(t.Context()))(t)
	requireRefused(t, c.as(first.Key), "not known")
}
