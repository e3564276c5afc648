package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type delivery struct {
	path   string
	header http.Header
	body   []byte
}

func TestWebhooks(t *testing.T) {
	deliveries := make(chan delivery, 1000)
	var calls atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/records" && calls.Add(1) <= 2 {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		}
		deliveries <- delivery{r.URL.Path, r.Header, body}
	}))
	defer receiver.Close()
	// If the guard let it through, this would be connected to.
	guarded := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer guarded.Close()
	var reached atomic.Bool
	go func() {
		_, err := guarded.Accept()
		reached.Store(err == nil)
	}()
	d, ctx := ownDeployment(t, fmt.Sprintf(`gateway: {upstreams: {"hooks.test:80": "%s"}}`, receiver.Listener.Addr()), ""), t.Context()
	owner := d.Client.WithToken(d.AdminToken)
	for _, url := range []string{receiver.URL, "https://" + guarded.Addr().String(), "ftp://hooks.test", "http://user:pw@hooks.test"} {
		requireProblem(t, failure(owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: url})), sdk.CodeInvalidRequest)
	}
	must(owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: fmt.Sprintf("https://localhost:%d", guarded.Addr().(*net.TCPAddr).Port)}))(t)
	verifiers := map[string]*standardwebhooks.Webhook{}
	for sends, types := range map[string][]string{"records": {"agent"}, "ocsf": {"finding"}, "checkpoints": nil} {
		hook := must(owner.CreateWebhook(ctx, sdk.WebhookRequest{URL: "http://hooks.test/" + sends, Sends: sends, Types: types}))(t)
		verifiers["/"+sends] = must(standardwebhooks.NewWebhook(hook.Secret))(t)
	}
	b := newBoxOn(t, d.Client, sdk.SessionRequest{})
	require.NoError(t, d.Client.ReportEvents(ctx, b.ID, slices.Repeat([]sdk.Reported{{Type: "output"}}, 247)...))
	require.NoError(t, d.Client.ReportEvents(ctx, b.ID, slices.Repeat([]sdk.Reported{{Type: "output", Text: strings.Repeat("x", 1_000_000)}}, 3)...))
	b.try("cat /etc/shadow")

	var ids []string
	var indexes []int64
	var finding, checkpoint string
	for deadline := time.After(patience); len(indexes) < 250 || finding == "" || checkpoint == ""; {
		var got delivery
		select {
		case got = <-deliveries:
		case <-deadline:
			require.FailNow(t, "deliveries are missing")
		}
		require.Contains(t, verifiers, got.path, "a redirect is not followed")
		require.NoError(t, verifiers[got.path].Verify(got.body, got.header))
		require.Error(t, verifiers[got.path].Verify(append(got.body, ' '), got.header))
		require.Less(t, len(got.body), 1_000_000)
		switch got.path {
		case "/ocsf":
			finding = string(got.body)
		case "/checkpoints":
			var message struct{ Data sdk.Checkpoint }
			require.NoError(t, json.Unmarshal(got.body, &message))
			checkpoint = message.Data.Note
		default:
			var message struct{ Data []sdk.Record }
			require.NoError(t, json.Unmarshal(got.body, &message))
			if ids = append(ids, got.header.Get("Webhook-Id")); len(ids) > 2 {
				for _, record := range message.Data {
					indexes = append(indexes, record.Index)
				}
			}
		}
	}
	assert.Equal(t, []string{ids[0], ids[0]}, ids[1:3], "a retry is the same message")
	for i, record := range b.records("agent") {
		require.Equal(t, record.Index, indexes[i])
	}
	assert.Contains(t, finding, `"class_uid":2004`)
	export, _ := verified(t, d.Client, sdk.ExportScope{})
	key := must(sdk.Collect(owner.ListSigningKeys(ctx)))(t)[0].Verifier
	must(proof.Verify(io.NewSectionReader(strings.NewReader(export), 0, int64(len(export))), key, []byte(checkpoint)))(t)

	hooks := must(sdk.Collect(owner.ListWebhooks(ctx)))(t)
	assert.Contains(t, hooks[3].LastError, "address guard")
	assert.Empty(t, hooks[3].Secret)
	assert.False(t, reached.Load())
}

func TestTheLiveStreamResumesAcrossARestart(t *testing.T) {
	d := ownDeployment(t, "", "")
	b := newBoxOn(t, d.Client, sdk.SessionRequest{})
	var shown bytes.Buffer
	follow := cli{env: []string{sdk.EnvURL + "=" + d.URL, sdk.EnvAPIKey + "=" + d.APIKey}}.command(t, "logs", "-f", "--json", b.ID)
	lines := bufio.NewScanner(io.TeeReader(must(follow.StdoutPipe())(t), &shown))
	require.NoError(t, follow.Start())
	defer time.AfterFunc(patience, func() { _ = follow.Process.Kill() }).Stop()
	b.sh("echo before")
	for !strings.Contains(lines.Text(), sdk.RecordCommandExit) {
		require.True(t, lines.Scan())
	}
	d.crashAndRestart(t)
	b.sh("echo after")
	b.end()
	for lines.Scan() {
		require.NoError(t, lines.Err())
	}
	require.NoError(t, follow.Wait(), "it stops by itself at the seal")
	all := b.records()
	for i, line := range slices.Collect(strings.Lines(shown.String())) {
		assert.JSONEq(t, string(must(json.Marshal(all[i]))(t)), line)
	}
	assert.Equal(t, len(all), strings.Count(shown.String(), "\n"))
}
