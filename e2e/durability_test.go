package e2e

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// database opens a deployment's SQLite file beside the server.
func (d *deployment) database(t *testing.T) *sql.DB {
	db := must(sql.Open("sqlite", "file:"+filepath.Join(d.DataDir(), "server", "bulkhead.db")+"?_pragma=busy_timeout(10000)"))(t)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestNoRecordNoAction(t *testing.T) {
	d, ctx := ownDeployment(t, "", ""), t.Context()
	b, doomed, owner := newBoxOn(t, d.Client, sdk.SessionRequest{}), newBoxOn(t, d.Client, sdk.SessionRequest{}), d.Client.WithToken(d.AdminToken)
	b.write("kept", "x")
	waiting := must(d.Client.StartProcess(ctx, b.ID, sdk.ProcessRequest{ExecRequest: sdk.ExecRequest{Command: "cat >fed"}, StdinOpen: true}))(t)
	key := must(owner.CreateKey(ctx, "dev", sdk.KeyRequest{}))(t)
	db := d.database(t)
	must(db.ExecContext(ctx, "CREATE TRIGGER broken BEFORE INSERT ON pending_batches BEGIN SELECT RAISE(ABORT, 'the disk is full'); END"))(t)

	for what, err := range map[string]error{
		"exec":     failure(d.Client.Exec(ctx, b.ID, sdk.ExecRequest{Command: "touch ran"})),
		"write":    failure(b.files.Write(ctx, "written", strings.NewReader("x"), 0)),
		"read":     failure(b.files.Read(ctx, "kept")),
		"remove":   b.files.Remove(ctx, "kept", false),
		"input":    d.Client.WriteStdin(ctx, b.ID, waiting.ID, strings.NewReader("x"), false),
		"terminal": failure(d.Client.Terminal(ctx, b.ID, sdk.TerminalOptions{})),
		"create":   failure(d.Client.CreateSession(ctx, sdk.SessionRequest{})),
		"key":      failure(owner.CreateKey(ctx, "dev", sdk.KeyRequest{})),
		"export":   failure(d.Client.ExportEvidence(ctx, sdk.ExportScope{})),
	} {
		assert.True(t, sdk.HasCode(err, sdk.CodeNotRecorded), "%s: %v", what, err)
	}
	// What takes authority away goes ahead.
	require.NoError(t, owner.RevokeKey(ctx, key.ID))
	requireRefused(t, d.Client.WithToken(key.Key), "not known")
	require.NoError(t, d.Client.Signal(ctx, b.ID, waiting.ID, "KILL"))
	kill := must(d.Client.KillSession(ctx, doomed.ID, sdk.KillOrder{}))(t)
	require.True(t, kill.Confirmed)
	requireProblem(t, failure(owner.LiftKill(ctx, kill.ID, sdk.Lifting{})), sdk.CodeNotRecorded)
	require.NoError(t, owner.DeleteSession(ctx, doomed.ID))
	doomed.awaitEnd(sdk.EndKilled)

	must(db.ExecContext(ctx, "DROP TRIGGER broken"))(t)
	assert.Equal(t, "fed 0\nkept 1", b.sh("stat -c '%n %s' *"))
	assert.Len(t, must(sdk.Collect(d.Client.ListSessions(ctx, sdk.SessionFilter{States: []string{sdk.StateStarting, sdk.StateRunning}})))(t), 1)
	eventually(t, "the late records are written", func() bool {
		return len(records(t, owner, sdk.RecordFilter{Types: []string{"key.revoke"}})) == 1 &&
			len(doomed.records(sdk.RecordSessionEnd, sdk.RecordSessionSeal)) == 2 && len(b.records(sdk.RecordCommandSignal)) == 1
	})
}

func TestAKillUnderLoadLosesNoAcknowledgedRecord(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d *deployment) {
		b := newBoxOn(t, d.Client, sdk.SessionRequest{})
		var acknowledged sync.Map
		var count atomic.Int64
		for round := range 2 {
			var load sync.WaitGroup
			loading, stop := context.WithCancel(t.Context())
			for writer := range 4 {
				load.Go(func() {
					for i := 0; loading.Err() == nil; i++ {
						mark, times := fmt.Sprintf("mark-%d-%d-%d-", round, writer, i), 1
						var err error
						if writer%2 == 0 {
							err = d.Client.ReportEvents(loading, b.ID, sdk.Reported{Type: "output", Text: mark})
						} else {
							// Once as asked, once as the kernel saw it, and once as output.
							err, times = failure(d.Client.Exec(loading, b.ID, sdk.ExecRequest{Argv: []string{"echo", mark}})), 3
						}
						if err == nil {
							acknowledged.Store(mark, times)
							count.Add(int64(times / 3))
						}
					}
				})
			}
			eventually(t, "there is load", func() bool { return count.Load() > int64(20*(round+1)) })
			require.NoError(t, d.Stop(syscall.SIGKILL))
			stop()
			load.Wait()
			require.NoError(t, d.Start())
		}
		b.sh("/bin/true traced-again")
		b.execOf("traced-again")
		b.end()
		found := map[string]int{}
		for _, record := range b.records() {
			found[regexp.MustCompile(`mark-[-\d]+`).FindString(string(record.Detail))]++
		}
		for mark, times := range acknowledged.Range {
			assert.Equal(t, times, found[mark.(string)], mark)
		}
		_, report := verified(t, d.Client, sdk.ExportScope{})
		assert.EqualValues(t, 2, report.Gaps, "each restart is admitted")
	})
}

func TestTheSpoolOutlastsALostLinkAndACrash(t *testing.T) {
	d := ownDeployment(t, "", "")
	b := newBoxOn(t, d.Client, sdk.SessionRequest{})
	b.start("sleep 1; /bin/true unshipped$((1+1)); sleep 99")
	d.link.cut()
	eventually(t, "the worker has spooled it", func() bool {
		return slices.ContainsFunc(must(filepath.Glob(filepath.Join(d.Layout().Data, "sessions", b.ID, "spool", "*")))(t), func(path string) bool {
			return bytes.Contains(must(os.ReadFile(path))(t), []byte("unshipped2"))
		})
	})
	shipped := func() int { return len(records(t, d.Client, sdk.RecordFilter{SessionID: b.ID, Text: "unshipped2"})) }
	require.Zero(t, shipped())
	require.NoError(t, d.Stop(syscall.SIGKILL))
	d.link.restore()
	require.NoError(t, d.Start())
	b.end()
	assert.Equal(t, 1, shipped())
}

func TestASessionWhoseWorkerIsLostIsSealedWithAGap(t *testing.T) {
	d := ownDeployment(t, "", "lease: 2s")
	b := newBoxOn(t, d.Client, sdk.SessionRequest{})
	d.link.cut()
	eventually(t, "it is sealed", func() bool { return len(b.records(sdk.RecordSessionSeal)) == 1 })
	assert.Equal(t, wire.GapWorkerLost, render.Detail[wire.Gap](b.records(wire.RecordGap)[0]).Cause)
	d.link.restore()
	requireNoTraces(t, d.Dev, b.ID)
}

func TestASandboxDoesNotStartWithoutItsSpool(t *testing.T) {
	d := ownDeployment(t, "", "")
	dir := filepath.Join(d.Layout().Data, "sessions")
	require.NoError(t, errors.Join(os.Rename(dir, dir+".moved"), os.WriteFile(dir, nil, 0o600)))
	err := failure(d.Client.CreateSession(t.Context(), sdk.SessionRequest{}))
	require.NoError(t, errors.Join(os.Remove(dir), os.Rename(dir+".moved", dir)))
	assert.Contains(t, requireProblem(t, err, sdk.CodeStartFailed).Detail, "cannot record")
}

func TestRetentionAndAHold(t *testing.T) {
	d, ctx := ownDeployment(t, "evidence: {min_retention: 2s}", ""), t.Context()
	as := cli{env: []string{sdk.EnvURL + "=" + d.URL, sdk.EnvAPIKey + "=" + d.AdminToken}}
	held, free := newBoxOn(t, d.Client, sdk.SessionRequest{}), newBoxOn(t, d.Client, sdk.SessionRequest{})
	held.sh("echo under-hold")
	free.sh("echo to-forget | tee file")
	artifact := free.artifact("file")
	held.end()
	free.end()
	hold := as.ok(t, "evidence", "hold", "new", "--session", held.ID, "a dispute")
	assert.Contains(t, as.run(t, "evidence", "retention", "1s").stderr, "the operator requires at least 2")
	as.ok(t, "evidence", "retention", "2s")
	erased := func(b box) func() bool {
		return func() bool { return !slices.ContainsFunc(b.records(), func(r sdk.Record) bool { return !r.Erased }) }
	}
	eventually(t, "the one is erased", erased(free))
	export, _ := verified(t, d.Client, sdk.ExportScope{})
	assert.NotContains(t, export, "to-forget")
	assert.Contains(t, export, "under-hold")
	eventually(t, "its artifact goes", func() bool { return sdk.HasCode(failure(d.Client.GetArtifact(ctx, artifact.ID)), sdk.CodeNotFound) })
	assert.Contains(t, as.run(t, "replay", "--rerun", free.ID).stderr, "erased")

	as.ok(t, "evidence", "hold", "rm", hold)
	eventually(t, "the other is erased", erased(held))
	export, report := verified(t, d.Client, sdk.ExportScope{SessionID: held.ID})
	assert.NotContains(t, export, "under-hold")
	assert.Empty(t, report.Open)
}
