package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

func records(t *testing.T, client *sdk.Client, filter sdk.RecordFilter) []sdk.Record {
	t.Helper()
	return must(sdk.Collect(client.SearchRecords(t.Context(), filter)))(t)
}

func (b box) records(types ...string) []sdk.Record {
	b.t.Helper()
	return records(b.t, b.client, sdk.RecordFilter{SessionID: b.ID, Types: types})
}

func (b box) findings() []sdk.Finding {
	b.t.Helper()
	return must(sdk.Collect(b.client.ListFindings(b.t.Context(), sdk.FindingFilter{SessionID: b.ID})))(b.t)
}

func (b box) artifact(path string) *sdk.Artifact {
	b.t.Helper()
	return must(b.client.CreateArtifact(b.t.Context(), b.ID, sdk.ArtifactRequest{Path: path}))(b.t)
}

// end deletes the session, and waits for its seal.
func (b box) end() {
	b.t.Helper()
	require.NoError(b.t, b.client.DeleteSession(b.t.Context(), b.ID))
	eventually(b.t, "the session is sealed", func() bool { return len(b.records(sdk.RecordSessionSeal)) == 1 })
}

func typesOf(all []sdk.Record) (types []string) {
	for _, record := range all {
		types = append(types, record.Type)
	}
	return types
}

func readAll(body io.ReadCloser, err error) func(*testing.T) string {
	return func(t *testing.T) string {
		t.Helper()
		require.NoError(t, err)
		defer body.Close()
		return string(must(io.ReadAll(body))(t))
	}
}

func digestOf(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

// verified exports a scope, checks it, and returns the archive with the report.
func verified(t *testing.T, client *sdk.Client, scope sdk.ExportScope) (string, *proof.Report) {
	t.Helper()
	export := readAll(client.ExportEvidence(t.Context(), scope))(t)
	key := must(sdk.Collect(client.ListSigningKeys(t.Context())))(t)[0].Verifier
	return export, must(proof.Verify(io.NewSectionReader(strings.NewReader(export), 0, int64(len(export))), key, nil))(t)
}

func TestASessionsWholeAccount(t *testing.T) {
	c, ctx := newCompany(t, shared, sdk.Quota{}), t.Context()
	task, agent := job(t, c.backend, sdk.TaskRequest{Customer: "acme"})
	used := newBoxOn(t, agent, sdk.SessionRequest{MemoryMiB: 300, Env: map[string]string{"SESSION_KEY": "hush-one"}})
	used.write("in.txt", "given")
	used.exec(sdk.ExecRequest{Command: "cat in.txt -; echo oops >&2; seq 400000 >big; exit 3", Stdin: " piped", Env: map[string]string{"TOKEN": "hush-two"}})
	big := used.read("big")
	require.Equal(t, big, used.try("cat big").Stdout)
	requireProblem(t, failure(agent.ExtendSession(ctx, used.ID, 48*time.Hour)), sdk.CodeInvalidRequest)
	require.NoError(t, agent.DeleteSession(ctx, used.ID))
	b := box{used.Session, t, c.backend, used.files}
	b.end()

	all := b.records("session", "command", "file", "api")
	require.Equal(t, strings.Fields(`session.create session.start file.write file.transfer command.start command.exit
		file.read file.transfer command.start command.exit api.refusal session.end session.seal`), typesOf(all))
	for _, record := range all {
		assert.Equal(t, []string{task.ID, t.Name(), "acme"}, []string{record.TaskID, record.Purpose, record.Customer}, record.Type)
		if record.Actor != nil {
			assert.Equal(t, []string{task.OwnerID, sdk.KindTaskToken, "tok_"}, []string{record.Actor.ID, record.Actor.Kind, record.Actor.Credential[:4]})
		}
	}
	assert.NotNil(t, all[11].Actor, "who ended it")

	envelope := render.Detail[sdk.Envelope](all[1])
	assert.Regexp(t, `^sha256:[0-9a-f]{64}$`, envelope.Image)
	assert.Contains(t, cli{}.ok(t, "--version"), envelope.Bulkhead)
	assert.Equal(t, host.RunscVersion(ctx, shared.Layout().Runtime.Runsc()), envelope.GVisor)
	assert.Contains(t, envelope.RuntimeFlags, "--allow-suid=false")
	assert.Equal(t, []any{int64(300), "wrk_"}, []any{envelope.MemoryMiB, envelope.WorkerID[:4]})
	assert.Contains(t, envelope.Policy, "default")

	assert.Equal(t, digestOf("given"), render.Detail[sdk.Transfer](all[3]).Digest)
	assert.Equal(t, digestOf(big), render.Detail[sdk.Transfer](all[7]).Digest)
	assert.Equal(t, []string{"TOKEN"}, render.Detail[sdk.CommandStart](all[4]).EnvNames)
	assert.Equal(t, " piped", readAll(c.backend.GetRecordContent(ctx, all[4].Index))(t))
	exit := render.Detail[sdk.CommandExit](all[5])
	assert.Equal(t, []any{sdk.SourceGuest, 3, digestOf("given piped"), digestOf("oops\n")}, []any{all[5].Source, exit.Exit.ExitCode, exit.StdoutDigest, exit.StderrDigest})
	assert.Equal(t, digestOf(big), render.Detail[sdk.CommandExit](all[9]).StdoutDigest, "the digest covers what is not kept")
	kept := readAll(c.backend.GetRecordContent(ctx, all[9].Index))(t)
	assert.True(t, len(kept) >= 1<<20 && strings.HasPrefix(big, kept))

	for _, scope := range []sdk.ExportScope{{SessionID: b.ID}, {TaskID: task.ID}, {}} {
		export, report := verified(t, c.backend, scope)
		assert.Empty(t, report.Open)
		assert.Zero(t, report.Gaps)
		assert.Contains(t, export, "given piped")
		assert.NotContains(t, export, "hush-")
	}
	assert.Len(t, records(t, c.backend, sdk.RecordFilter{Image: envelope.Image, Text: "OOPS", Types: []string{"command"}}), 2)
}

func TestChangesToAccessAndRefusalsAreRecordedWithoutSecrets(t *testing.T) {
	c, ctx := newCompany(t, shared, sdk.Quota{}), t.Context()
	token, member := c.hire(sdk.RoleDeveloper)
	key := c.account(sdk.AccountSettings{})
	task, agent := job(t, c.as(token), sdk.TaskRequest{})
	must(agent.RenewToken(ctx))(t)
	requireProblem(t, failure(agent.CreateAccount(ctx, sdk.AccountRequest{Name: "mine"})), sdk.CodeForbidden)
	must(c.owner.RotateKey(ctx, key.ID, sdk.Rotation{}))(t)
	requireRefused(t, c.as(key.Key), "expired")
	require.NoError(t, c.as(token).EndTask(ctx, task.ID))
	require.NoError(t, c.owner.RemoveMember(ctx, member))
	require.NoError(t, c.owner.DeleteAccount(ctx, key.AccountID))
	must(c.operator.ChangeTenant(ctx, c.ID, sdk.TenantChange{Quota: &sdk.Quota{}}))(t)

	all := records(t, c.owner, sdk.RecordFilter{})
	require.Equal(t, strings.Fields(`tenant.create member.join invitation.create member.join account.create key.create task.create token.mint
		token.renew api.refusal key.rotate api.refusal task.end member.remove account.delete tenant.change`), typesOf(all))
	assert.Equal(t, []string{sdk.OutcomeDenied, member, task.ID, t.Name()}, []string{all[9].Outcome, all[9].Actor.ID, all[9].TaskID, all[9].Purpose})
	assert.Equal(t, key.ID, all[11].Actor.Credential)
	export, _ := verified(t, c.owner, sdk.ExportScope{})
	assert.NotRegexp(t, `bh[a-z]_[0-9a-z]{40}`, export)
}

func TestAFloodOfRefusalsIsCountedAndRaisesAFinding(t *testing.T) {
	c := newCompany(t, shared, sdk.Quota{})
	const sent = 400
	for range sent {
		requireProblem(t, failure(c.backend.CreateAccount(t.Context(), sdk.AccountRequest{Name: "mine"})), sdk.CodeForbidden)
	}
	var refusals []sdk.Record
	eventually(t, "every refusal is counted", func() bool {
		refusals = records(t, c.owner, sdk.RecordFilter{Outcome: sdk.OutcomeDenied})
		var count int64
		for _, record := range refusals {
			count += max(record.Count, 1)
		}
		return count == sent
	})
	assert.Less(t, len(refusals), sent)
	findings := must(sdk.Collect(c.owner.ListFindings(t.Context(), sdk.FindingFilter{})))(t)
	require.Len(t, findings, 1)
	assert.Equal(t, "denial_burst", findings[0].Rule)
}

func TestSelfReportedStepsAreMarkedAsSuch(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	agent, path := client.WithToken(b.Token), "/v1/sessions/"+b.ID+"/events"
	require.NoError(t, agent.ReportEvents(t.Context(), b.ID, sdk.Reported{Type: "prompt", Text: "tidy up"},
		sdk.Reported{Type: "tool_call", Name: "rm", Data: json.RawMessage(`{"id": 12345678901234567890, "why": "Gr\u00f6\u00dfe"}`)}))
	for range 2 {
		require.Equal(t, 204, raw(t, "POST", path, strings.NewReader(`{"events":[{"type":"refusal"}]}`), "Idempotency-Key", "once").status)
	}
	for _, forged := range []string{`{"type":"process.exec"}`, `{"type":"output","source":"kernel"}`,
		`{"type":"output","data":` + strings.Repeat("[", 9000) + strings.Repeat("]", 9000) + "}"} {
		assert.Equal(t, 400, raw(t, "POST", path, strings.NewReader(`{"events":[`+forged+`]}`)).status)
	}
	other := newBox(t, sdk.SessionRequest{})
	requireProblem(t, agent.ReportEvents(t.Context(), other.ID, sdk.Reported{Type: "output"}), sdk.CodeNotFound)
	assert.Empty(t, other.records("agent", "api"), "a token writes nothing into another task's account")
	assert.Len(t, records(t, client, sdk.RecordFilter{TaskID: b.TaskID, Outcome: sdk.OutcomeDenied}), 1)

	var page sdk.Page[sdk.Record]
	raw(t, "GET", path+"?source=client", nil).decode(t, &page)
	require.Equal(t, []string{"agent.prompt", "agent.tool_call", "agent.refusal"}, typesOf(page.Items))
	assert.Contains(t, string(page.Items[1].Detail), "12345678901234567890")
	assert.Regexp(t, `^ *\d+ .* self-reported agent.tool_call .*Größe[^\n]*$`, cli{}.ok(t, "logs", b.ID, "--text", "größe"))
	assert.Contains(t, raw(t, "GET", path+"?type=comand", nil).problem(t).Detail, `"comand" is no type`)
}

func TestATerminalIsRecordedButNotItsKeystrokes(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	terminal, s := b.terminal(sdk.TerminalOptions{})
	s.expect("stty -echo; echo read$((1+1))y; read -r password; stty echo; echo thank$((2+2))s\n", "read2y")
	s.expect("hush-three\n", "thank4s")
	require.NoError(t, client.Resize(t.Context(), b.ID, terminal.ProcessID, sdk.TTYSize{Rows: 30, Cols: 100}))
	s.expect(`printf '\303'; sleep 0.3; printf '\251t\303\251\n'`+"\n", "été")
	b.end()

	lines := slices.Collect(strings.Lines(cli{}.ok(t, "evidence", "recording", b.ID, terminal.ProcessID)))
	var header struct{ Version, Width, Height int }
	require.NoError(t, json.Unmarshal([]byte(lines[0]), &header))
	assert.Equal(t, []int{2, 80, 24}, []int{header.Version, header.Width, header.Height})
	var shown string
	var last float64
	for _, line := range lines[1:] {
		var seconds float64
		var kind, data string
		require.NoError(t, json.Unmarshal([]byte(line), &[]any{&seconds, &kind, &data}))
		require.GreaterOrEqual(t, seconds, last)
		last, shown = seconds, shown+map[string]string{"o": data, "r": "<" + data + ">"}[kind]
	}
	assert.Regexp(t, `(?s)thank4s.*<100x30>.*été`, shown)
	assert.Greater(t, last, 0.3)
	export, _ := verified(t, client, sdk.ExportScope{SessionID: b.ID})
	assert.NotContains(t, export, "hush-")
	assert.Contains(t, cli{}.ok(t, "replay", b.ID), "| été")
}

func TestAnArtifactOutlivesItsSandbox(t *testing.T) {
	c, ctx := newCompany(t, shared, sdk.Quota{MaxStoredBytes: new(int64(1 << 20))}), t.Context()
	b, other := newBoxOn(t, c.backend, sdk.SessionRequest{}), newBoxOn(t, c.backend, sdk.SessionRequest{})
	b.sh("seq 100000 >report.html; truncate -s 100M huge")
	content, artifact := b.read("report.html"), b.artifact("report.html")
	assert.Equal(t, digestOf(content), artifact.Digest)
	requireProblem(t, failure(c.backend.CreateArtifact(ctx, b.ID, sdk.ArtifactRequest{Path: "huge"})), sdk.CodeQuotaExceeded)
	requireProblem(t, failure(c.backend.CreateArtifact(ctx, b.ID, sdk.ArtifactRequest{Path: "none"})), sdk.CodeFileNotFound)
	b.end()
	blobs := filepath.Join(shared.DataDir(), "server", "blobs", c.ID, "*")
	assert.Len(t, must(filepath.Glob(blobs))(t), 1)

	assert.Equal(t, content, readAll(c.backend.ReadArtifact(ctx, artifact.Digest))(t))
	for _, outsider := range []*sdk.Client{client, c.as(other.Token)} {
		requireProblem(t, failure(outsider.GetArtifact(ctx, artifact.Digest)), sdk.CodeNotFound)
	}
	reply := raw(t, "GET", "/v1/artifacts/"+artifact.Digest+"/content", nil, "Authorization", "Bearer "+c.APIKey)
	assert.Equal(t, "attachment; filename=report.html", reply.header.Get("Content-Disposition"))
	assert.Contains(t, reply.header.Get("Content-Security-Policy"), "sandbox")

	hold := must(c.owner.PlaceHold(ctx, sdk.HoldRequest{SessionID: b.ID, Reason: "a dispute"}))(t)
	requireProblem(t, c.owner.DeleteArtifact(ctx, artifact.ID), sdk.CodeConflict)
	assert.Contains(t, requireProblem(t, c.operator.DeleteTenant(ctx, c.ID), sdk.CodeConflict).Detail, "legal hold")
	require.NoError(t, c.owner.ReleaseHold(ctx, hold.ID))
	require.NoError(t, c.owner.DeleteArtifact(ctx, artifact.ID))
	requireProblem(t, failure(c.backend.GetArtifact(ctx, artifact.ID)), sdk.CodeNotFound)
	assert.Empty(t, must(filepath.Glob(blobs))(t))
	_, report := verified(t, c.owner, sdk.ExportScope{SessionID: b.ID})
	assert.EqualValues(t, 1, report.Erased)
}
