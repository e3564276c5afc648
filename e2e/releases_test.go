package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const releases = "../compat/releases"

// recorded is what a release said of the data that release_record_test.go had it store.
type recorded struct {
	// APIKey and VerifierKey open nothing but this data.
	APIKey, VerifierKey, Checkpoint string
	// Answers are by path.
	Answers map[string]any
}

// anyOrigin is left out of answers: a record keeps the one that it was made under, and the rest give today's.
var anyOrigin = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

func getJSON(t *testing.T, url, token string) (answer any) {
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))(t)
	request.Header.Set("Authorization", "Bearer "+token)
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	body := must(io.ReadAll(reply.Body))(t)
	require.Equal(t, http.StatusOK, reply.StatusCode, "%s: %s", url, body)
	require.NoError(t, json.Unmarshal(anyOrigin.ReplaceAll(body, nil), &answer))
	return answer
}

// trimmed is now without the fields that then did not have.
func trimmed(now, then any) any {
	switch then := then.(type) {
	case map[string]any:
		now, _ := now.(map[string]any)
		kept := map[string]any{}
		for name, value := range then {
			kept[name] = trimmed(now[name], value)
		}
		return kept
	case []any:
		now, _ := now.([]any)
		for i := range min(len(now), len(then)) {
			now[i] = trimmed(now[i], then[i])
		}
		return now
	}
	return now
}

func TestEveryReleasesDataOpens(t *testing.T) {
	names := must(os.ReadDir(releases))(t)
	require.NotEmpty(t, names)
	for _, name := range names {
		dir := filepath.Join(releases, name.Name())
		var then recorded
		require.NoError(t, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "recorded.json")))(t), &then))
		cli{}.ok(t, "evidence", "verify", "--key", then.VerifierKey, filepath.Join(dir, "evidence.tar"))

		for _, from := range []string{"data.tar.gz", "backup.tar.zst"} {
			t.Run(name.Name()+"/"+from, func(t *testing.T) {
				d := ownDeployment(t, internet.Config, "")
				require.NoError(t, d.Stop(syscall.SIGTERM))
				require.NoError(t, os.RemoveAll(filepath.Join(d.DataDir(), "server")))
				unpack := exec.Command("tar", "--extract", "--file", filepath.Join(dir, "data.tar.gz"), "--directory", d.DataDir())
				if from != "data.tar.gz" {
					unpack.Args = append(unpack.Args, "server/master.key")
				}
				require.Zero(t, finish(t, unpack).status)
				if from != "data.tar.gz" {
					cli{}.ok(t, "server", "restore", "--data-dir", d.DataDir(), filepath.Join(dir, from))
				}
				require.NoError(t, d.Start())
				then.holdsIn(t, d)
			})
		}
	}
}

func (then recorded) holdsIn(t *testing.T, d *deployment) {
	for path, answer := range then.Answers {
		assert.Equal(t, answer, trimmed(getJSON(t, d.URL+path, d.AdminToken), answer), path)
	}
	client := d.Client
	if _, err := client.WithToken(then.APIKey).GetVolume(t.Context(), "kept"); err != nil {
		assert.ErrorContains(t, err, "expired", "a key that has had its time is still recognised")
	}
	artifact := must(sdk.Collect(d.Client.ListArtifacts(t.Context(), sdk.ArtifactFilter{})))(t)[0]
	assert.Equal(t, "in a snapshot", readAll(d.Client.ReadArtifact(t.Context(), artifact.ID))(t))
	restored := newBoxOn(t, client, sdk.SessionRequest{Snapshot: "kept", Policy: "kept"})
	assert.Equal(t, "in an image, in a snapshot", restored.read("/image")+", "+restored.read("/tmp/file"))

	internet.serve()
	b := newBoxOn(t, client, sdk.SessionRequest{Policy: "kept", Volumes: []sdk.Attachment{{Name: "kept", Path: "/kept"}}})
	assert.Equal(t, "on a volume", b.read("/kept/file"))
	assert.Equal(t, "ok", b.curl(`-H "Authorization: $KEPT" https://other.test`))
	assert.Equal(t, []string{"GET other.test/ a secret's value"}, internet.saw("Authorization"))

	// The log has only grown since.
	export, since := filepath.Join(t.TempDir(), "export"), filepath.Join(t.TempDir(), "checkpoint")
	require.NoError(t, os.WriteFile(export, []byte(readAll(d.Client.ExportEvidence(t.Context(), sdk.ExportScope{}))(t)), 0o600))
	require.NoError(t, os.WriteFile(since, []byte(then.Checkpoint), 0o600))
	cli{}.ok(t, "evidence", "verify", "--key", then.VerifierKey, "--since", since, export)
}
