//go:build shipped

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/dev"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// serveDebian needs scripts/debian-mirror.sh to have run.
func serveDebian(t *testing.T) *http.ServeMux {
	mux := internet.serve()
	for _, host := range []string{"deb.debian.org", "security.debian.org"} {
		require.DirExists(t, tool(t, "debian/"+host))
		mux.Handle(host+"/", http.FileServer(http.Dir(tool(t, "debian/"+host))))
	}
	return mux
}

// shipped shows the build's log if the test fails.
func (c *company) shipped(request sdk.SessionRequest) box {
	c.t.Cleanup(func() {
		for build, err := range c.owner.ListBuilds(context.Background(), "") {
			if err == nil && c.t.Failed() {
				_, _ = c.owner.AwaitBuild(context.Background(), build.ID, c.t.Output())
			}
		}
	})
	return newBoxOn(c.t, c.backend, request)
}

func TestShippedCodeInterpreter(t *testing.T) {
	serveDebian(t)
	c := newCompany(t, shared, sdk.Quota{})
	b := c.shipped(sdk.SessionRequest{Template: sdk.TemplateCodeInterpreter})
	shown := b.cell(sdk.CodeRequest{TimeoutSeconds: 180, Code: `
%matplotlib inline
import pandas, matplotlib.pyplot as plt
from IPython.display import display, HTML
frame = pandas.DataFrame({'a': [40, None], 'b': ['x', 'y']})
display(HTML('<b>'), frame.groupby('b').sum())
frame.plot(); plt.show()
plt.plot([1])
frame`})
	require.Len(t, shown.Results, 5, "%+v", shown.Exception)
	assert.Equal(t, "<b>", shown.Results[0].HTML)
	assert.Equal(t, []string{"b", "a"}, shown.Results[1].Table.Columns)
	assert.Equal(t, &sdk.Table{Columns: []string{"a", "b"}, Rows: [][]any{{40.0, "x"}, {nil, "y"}}, TotalRows: 2}, shown.Results[3].Table)
	assert.Contains(t, shown.Results[3].HTML, "<table")
	assert.Equal(t, "PNGPNG", string(shown.Results[2].PNG[1:4])+string(shown.Results[4].PNG[1:4]))

	assert.Contains(t, b.cell(sdk.CodeRequest{TimeoutSeconds: 60, Code: "%time total = frame.a.sum()\nlisted = !echo $total"}).Stdout, "Wall time")
	assert.Equal(t, "from bash\n", b.cell(sdk.CodeRequest{Code: "%%bash\necho from bash"}).Stdout)
	after := b.cell(sdk.CodeRequest{Code: "display(listed[0]); plt.plot([1]);"})
	require.Len(t, after.Results, 2, "%+v", after.Exception)
	assert.Equal(t, "'40.0'", after.Results[0].Text)
	assert.Equal(t, "42\n", b.exec(sdk.ExecRequest{TimeoutSeconds: 120, Argv: []string{"python3", "-c", `
from jupyter_client.manager import run_kernel
with run_kernel(kernel_name="python3") as kernel:
    kernel.execute_interactive("import pandas; print(pandas.Series([40, 2]).sum())")`}}).Stdout)
	assert.NotZero(t, b.try("curl -fs http://deb.debian.org/debian/dists/trixie/InRelease").ExitCode)

	stockClients(t, "e2b-shipped.js", dev.Env{URL: shared.URL, E2BKey: c.APIKey}.Environ()...)
	assert.Len(t, must(sdk.Collect(c.owner.ListBuilds(t.Context(), "")))(t), 1)
}

func TestShippedBrowser(t *testing.T) {
	static(serveDebian(t), "text/html", map[string]string{"other.test/page": `<body><script>document.write(6 * 7)</script>`})
	c := staff(t, shared)
	c.policy("p", development("ports: [9222]\nrules: [{effect: allow, host: other.test}]"))
	b := c.shipped(sdk.SessionRequest{Template: sdk.TemplateBrowser, Policy: "p"})
	for range 2 {
		playwright := exec.CommandContext(t.Context(), "node", "testdata/oidc/cdp.js", "ws"+strings.TrimPrefix(shared.URL, "http")+"/v1/sessions/"+b.ID+"/cdp",
			"https://other.test/page", "https://pay.test/page")
		playwright.Env = []string{sdk.EnvAPIKey + "=" + c.APIKey}
		result := finish(t, playwright)
		require.Zero(t, result.status, result.stderr)
		assert.Regexp(t, `^42 PNG\n.*(egress_denied|ERR_)`, result.stdout)
		b.pauseAndResume()
	}
	version := cli{stdin: `{"id":7,"method":"Browser.getVersion"}`, env: []string{sdk.EnvAPIKey + "=" + c.APIKey}}.ok(t, "cdp", b.ID)
	assert.Regexp(t, `^\{"id":7,.*Chrome/`, version)
	assert.NotContains(t, strings.Join(internet.saw(), "\n"), "pay.test")
	assert.Contains(t, string(must(json.Marshal(b.records(wire.RecordRequest)))(t)), "pay.test", "the refusal is on the record")
}

func TestShippedBaseCanChangeUnderAPausedSession(t *testing.T) {
	dev := ownDeployment(t, "", "")
	b := newBoxOn(t, dev.Client, sdk.SessionRequest{})
	b.remember("older")
	b.pause(sdk.PauseRequest{})
	archive := filepath.Join(dev.Dir, "runtime", "base.oci.tar")
	built := must(os.Readlink(archive))(t)
	eventually(t, "the server has a copy", func() bool {
		copies := blobsOf(t, dev.Dev, "bas_*")
		return len(copies) == 1 && must(os.Stat(copies[0]))(t).Size() == must(os.Stat(built))(t).Size()
	})
	require.NoError(t, dev.Stop(syscall.SIGTERM))

	require.NoError(t, errors.Join(os.Remove(archive), os.RemoveAll(filepath.Join(dev.Layout().Data, "layers"))))
	t.Cleanup(func() { require.NoError(t, errors.Join(os.Remove(archive), os.Symlink(built, archive))) })
	rewrite := exec.Command("sh", "-ec", `tar xf "$1"; old=$(grep -o 'sha256:[0-9a-f]*' index.json | cut -c8-); echo >>blobs/sha256/$old
		new=$(sha256sum blobs/sha256/$old | cut -c-64); mv blobs/sha256/$old blobs/sha256/$new; sed -i s/$old/$new/ index.json; tar cf "$2" *`, "sh", built, archive)
	rewrite.Dir = t.TempDir()
	require.Zero(t, finish(t, rewrite).status)
	require.NoError(t, dev.Start())

	assert.NotEqual(t, b.Image, newBoxOn(t, dev.Client, sdk.SessionRequest{}).Image)
	assert.Equal(t, b.Image, b.resume().Image)
	assert.Equal(t, "older", b.recall())
}
