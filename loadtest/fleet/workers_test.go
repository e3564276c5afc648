package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

func newcomer() tunnel.Dialer { return tunnel.Dialer{Secret: ids.Secret(wire.WorkerSecretPrefix)} }

func TestAJoinTokenAdmitsOneWorker(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		token := func(request sdk.JoinTokenRequest) *sdk.JoinToken {
			return must(b.Operator.CreateJoinToken(b.ctx, request))(t)
		}
		brief, once, withdrawn := token(sdk.JoinTokenRequest{TTLSeconds: 1}), token(sdk.JoinTokenRequest{}), token(sdk.JoinTokenRequest{})
		var joined atomic.Int64
		var winner tunnel.Dialer
		require.NoError(t, Each(b.ctx, 12, 12, func(ctx context.Context, i int) error {
			dialer := newcomer()
			if _, err := dialer.Join(ctx, b.URL(i), once.Token, rand.Text()); err == nil && joined.Add(1) == 1 {
				winner = dialer
			}
			return nil
		}))
		require.EqualValues(t, 1, joined.Load())
		// A reply that was lost can be asked for again.
		first := must(b.Operator.GetWorker(b.ctx, must(winner.Join(b.ctx, b.URL(0), once.Token, "again"))(t).ID))(t)

		// A name that is taken does not spend the token.
		_, err := newcomer().Join(b.ctx, b.URL(0), withdrawn.Token, first.Name)
		require.ErrorContains(t, err, "already is a worker named")
		assert.Contains(t, must(sdk.Collect(b.Operator.ListJoinTokens(b.ctx)))(t), sdk.JoinToken{
			ID: withdrawn.ID, Pool: "default", UsesLeft: 1, CreatedBy: withdrawn.CreatedBy, ExpiresAt: withdrawn.ExpiresAt,
		})
		require.NoError(t, b.Operator.RevokeJoinToken(b.ctx, withdrawn.ID))
		time.Sleep(time.Until(brief.ExpiresAt))
		for _, dead := range []string{once.Token, brief.Token, withdrawn.Token, winner.Secret} {
			_, err := newcomer().Join(b.ctx, b.URL(1), dead, "late")
			assert.ErrorContains(t, err, "unknown, used up or expired")
		}
		// Neither secret does another's job.
		_, err = tunnel.Dialer{Secret: token(sdk.JoinTokenRequest{}).Token}.Dial(b.ctx, b.URL(0), tunnel.Control)
		assert.True(t, wire.HasCode(err, sdk.CodeUnauthenticated), err)
		requireRefused(t, sdk.CodeUnauthenticated, "")(sdk.Collect(b.Client(0, winner.Secret).ListWorkers(b.ctx)))
	})
}

func TestAWorkerOfAnotherArchitectureCannotJoin(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		token := must(b.Operator.CreateJoinToken(b.ctx, sdk.JoinTokenRequest{}))(t).Token
		join := func(architecture string) (status int, body string) {
			asked := must(json.Marshal(wire.Join{Name: "stranger", Secret: newcomer().Secret, Architecture: architecture}))(t)
			request := must(http.NewRequestWithContext(b.ctx, http.MethodPost, b.URL(0)+wire.JoinPath, bytes.NewReader(asked)))(t)
			request.Header.Set("Authorization", "Bearer "+token)
			reply, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			defer reply.Body.Close()
			return reply.StatusCode, string(must(io.ReadAll(reply.Body))(t))
		}
		status, body := join("riscv64")
		assert.NotEqual(t, http.StatusOK, status)
		assert.Regexp(t, "riscv64.*picks images for "+runtime.GOARCH, body)
		// The token is not spent, and an older worker, which does not say, may use it.
		status, body = join("")
		assert.Equal(t, http.StatusOK, status, body)
	})
}

func (c tenant) withSecret() (ref wire.Ref, session *sdk.Session) {
	must(c.PutSecret(c.ctx, "token", sdk.SecretRequest{Value: "the-value", SecretSettings: sdk.SecretSettings{Hosts: []string{"a.test"}}}))(c.t)
	session = c.session(sdk.SessionRequest{PolicyDocument: "{version: 1, tier: development, secrets: [token], rules: [{name: a, effect: allow, host: a.test}]}"})
	return wire.Ref{SessionID: session.ID, Epoch: 1}, session
}

func execution(ref wire.Ref, phase wire.Phase) wire.Report {
	return wire.Report{Seen: wire.Observation{Ref: ref, Phase: phase}, Records: []wire.Record{{Sequence: time.Now().Unix(), Type: wire.RecordExec, Source: wire.SourceKernel, Time: time.Now()}}}
}

func TestAWorkerLearnsAndSpeaksOnlyOfItsOwnSessions(t *testing.T) {
	onBoth(t, "", func(t *testing.T, b bed) {
		c, holder := b.tenant(sdk.Quota{}), b.worker("", 1)
		ref, session := c.withSecret()
		other, wanted := b.worker("", 1), wire.CredentialRequest{Ref: ref, Name: "token", Revision: 1}
		var credential wire.Credential
		require.NoError(t, holder.Call(b.ctx, "/credential", wanted, &credential))
		require.Equal(t, "the-value", credential.Value)

		for path, request := range map[string]any{"/credential": wanted, "/rules": ref, "/authority": ref, "/marks": wire.MarkRequest{Ref: ref, Marks: []string{"m"}}} {
			assert.True(t, wire.HasCode(other.Call(b.ctx, path, request, nil), wire.CodeSessionEnded), path)
		}
		require.NoError(t, other.Call(b.ctx, "/reports", execution(ref, wire.PhaseGone), nil))
		require.NoError(t, holder.Call(b.ctx, "/reports", execution(wire.Ref{SessionID: session.ID, Epoch: 2}, wire.PhaseGone), nil))
		var reply wire.SyncReply
		require.NoError(t, other.Call(b.ctx, "/sync", wire.SyncRequest{Capacity: Offer(1), Observed: []wire.Observation{{Ref: ref, Phase: wire.PhaseGone}}}, &reply))
		assert.Empty(t, reply.Assignments)
		executions := func() int {
			return len(must(sdk.Collect(c.SearchRecords(b.ctx, sdk.RecordFilter{SessionID: session.ID, Types: []string{wire.RecordExec}})))(t))
		}
		assert.Equal(t, []any{sdk.StateRunning, 0}, []any{c.current(session).State, executions()})
		require.NoError(t, holder.Call(b.ctx, "/reports", execution(ref, wire.PhaseRunning), nil))
		assert.Equal(t, 1, executions())

		// After its last report, the account is closed.
		c.end(session)
		eventually(t, "it is sealed", func() bool {
			return len(must(sdk.Collect(c.SearchRecords(b.ctx, sdk.RecordFilter{SessionID: session.ID, Types: []string{sdk.RecordSessionSeal}})))(t)) == 1
		})
		late := execution(ref, wire.PhaseGone)
		late.Records[0].Sequence *= 2
		require.NoError(t, holder.Call(b.ctx, "/reports", late, nil))
		assert.Equal(t, 1, executions())

		for range 3 {
			require.NoError(t, other.Call(b.ctx, "/sync", wire.SyncRequest{Halt: &wire.Halt{ID: ids.New("kip")}}, nil))
		}
		assert.Len(t, must(sdk.Collect(b.Operator.ListKills(b.ctx, sdk.KillFilter{Platform: true})))(t), 1)
	})
}

// With no Redis, only the server that revokes knows at once. The other still holds the tunnel.
func TestARevokedWorkerIsShutOutAndItsQuotaComesBack(t *testing.T) {
	t.Parallel()
	b := clustered(t, "worker: {lease: 3s}")
	c, w := b.tenant(atMost(1)), b.worker("", 1)
	ref, session := c.withSecret()
	must(c.KillSession(b.ctx, session.ID, sdk.KillOrder{}))(t)
	require.NoError(t, b.Operator.RevokeWorker(b.ctx, w.ID))

	assert.Equal(t, "its worker was revoked", c.current(session).EndDetail)
	_ = w.Call(b.ctx, "/reports", execution(ref, wire.PhaseRunning), nil) // its tunnel lasts up to a second more
	assert.Error(t, w.Call(b.ctx, "/sync", wire.SyncRequest{}, nil))
	eventually(t, "its tunnel is closed", func() bool { return w.Call(b.ctx, "/reports", wire.Report{}, nil) != nil })
	assert.Empty(t, must(sdk.Collect(c.SearchRecords(b.ctx, sdk.RecordFilter{Types: []string{wire.RecordExec}})))(t))
	_, err := w.Dialer.Dial(b.ctx, b.URL(0), tunnel.Data)
	assert.True(t, wire.HasCode(err, wire.CodeRevoked), err)

	b.worker("", 1)
	c.await(c.session(sdk.SessionRequest{QueueSeconds: 60}), sdk.StateRunning)
	assert.Len(t, must(sdk.Collect(b.Operator.ListWorkers(b.ctx)))(t), 1)
}

func TestThePeerPortAnswersOnlyToTheMasterKey(t *testing.T) {
	t.Parallel()
	b := clustered(t, "")
	w := must(b.Operator.GetWorker(b.ctx, b.worker("", 1).ID))(t)
	ask := func(config *tls.Config) error {
		config.VerifyConnection = nil // so that any refusal is the server's
		return wire.Through(&http.Transport{TLSClientConfig: config}, "https://"+w.Server).Call(b.ctx, http.MethodGet, "/links/"+w.ID+"/control", nil, nil)
	}
	holding := func(master seal.Ring) *tls.Config { return must(scheduler.NewPeers("", master))(t).TLS }
	require.NoError(t, ask(holding(must(seal.ParseRing(b.MasterKey))(t))))
	assert.Error(t, ask(holding(seal.Ring{seal.NewKey()})))
	assert.Error(t, ask(&tls.Config{InsecureSkipVerify: true}))
}
