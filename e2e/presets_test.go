package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func zipOf(files map[string]string) []byte {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, content := range files {
		member, _ := archive.Create(name)
		_, _ = io.WriteString(member, content)
	}
	_ = archive.Close()
	return packed.Bytes()
}

func static(mux *http.ServeMux, mediaType string, pages map[string]string) {
	for pattern, content := range pages {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			_, _ = io.WriteString(w, content)
		})
	}
}

func TestRunWithThePipPreset(t *testing.T) {
	const wheel = "files.pythonhosted.org/packages/plot-1.0-py3-none-any.whl"
	static(internet.serve(), "text/html", map[string]string{
		"pypi.org/simple/plot/": `<a href="https://` + wheel + `">plot</a>`,
		wheel: string(zipOf(map[string]string{
			"plot.py":                     "open('plot.png', 'w').write(open('data.csv').read().upper())",
			"plot-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: plot\nVersion: 1.0\n",
			"plot-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"plot-1.0.dist-info/RECORD":   "",
		})),
	})
	c := cli{dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "data.csv"), []byte("a,b"), 0o600))
	command := []string{"--in", "data.csv", "--out", "plot.png", "--", "sh", "-c", "pip install -q plot && python3 -m plot"}
	denied := c.run(t, append([]string{"run"}, command...)...)
	assert.NotZero(t, denied.status)
	assert.Regexp(t, `denied: GET https://pypi.org/simple/plot/.*\n.*--allow pip\n`, denied.stderr)
	assert.Empty(t, internet.saw())

	allowed := c.run(t, append([]string{"run", "--allow", "pip"}, command...)...)
	require.Zero(t, allowed.status, allowed.stderr)
	assert.Empty(t, allowed.stderr)
	assert.Equal(t, "A,B", string(must(os.ReadFile(filepath.Join(c.dir, "plot.png")))(t)))
	assert.Contains(t, c.run(t, "run", "--allow", "pip", "--", "curl", "-d", "x", "https://pypi.org/legacy/").stderr, "denied: POST")
	assert.Contains(t, c.run(t, "run", "--allow", "pip", "--", "sudo", "true").stderr, "no new privileges", "a preset brings no root")
	assert.Contains(t, c.run(t, "run", "--allow", "pipp", "--", "true").stderr, "pip")
}

func TestTheNpmPreset(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Allow: []string{"npm"}})
	b.sh(`mkdir package; cd package; echo '{"name":"@acme/pad","version":"1.0.0"}' >package.json; echo 'console.log("padded")' >index.js; tar czf ../pad.tgz ../package 2>&1`)
	const archive = "registry.npmjs.org/@acme/pad/-/pad-1.0.0.tgz"
	static(internet.serve(), "application/json", map[string]string{
		"registry.npmjs.org/{name}": `{"name":"@acme/pad","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"@acme/pad","version":"1.0.0","dist":{"tarball":"https://` + archive + `"}}}}`,
		archive:                     b.read("pad.tgz"),
	})
	assert.Equal(t, "padded", b.sh(`mkdir app; cd app; npm install --silent @acme/pad && node -e 'require("@acme/pad")'`))
	assert.Contains(t, internet.saw(), "GET registry.npmjs.org/@acme%2fpad")
	assert.Contains(t, b.try("cd package; npm publish --//registry.npmjs.org/:_authToken=mine").Stderr, "403")
	assert.NotRegexp(t, "PUT|POST", internet.saw())
	assert.Empty(t, b.findings())
}

func TestTheGoPreset(t *testing.T) {
	const module = "proxy.golang.org/example.test/!pad/@v/v1.0.0"
	static(internet.serve(), "text/plain", map[string]string{
		module + ".info": `{"Version":"v1.0.0"}`, module + ".mod": "module example.test/Pad\n",
		module + ".zip": string(zipOf(map[string]string{"example.test/Pad@v1.0.0/pad.go": "package pad"})),
	})
	b := newBox(t, sdk.SessionRequest{Allow: []string{"go"}})
	b.install("go", filepath.Join(must(devproc.GoCompiler())(t), "../../../../bin/go"))
	assert.Equal(t, "package pad",
		b.sh("GOROOT=/tmp GOPROXY=https://proxy.golang.org GOSUMDB=off go mod download example.test/Pad@v1.0.0 && cat go/pkg/mod/example.test/*/pad.go"))
}

func TestTheAptPreset(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{Allow: []string{"apt"}, Sandbox: sdk.SandboxSettings{Root: true}})
	control := "Package: pad\nVersion: 1.0+b1~x\nArchitecture: all\nMaintainer: nobody\nDescription: pads\n"
	b.write("pad/DEBIAN/control", control)
	b.write("pad/usr/share/pad", "padded")
	b.sh("dpkg-deb --root-owner-group -b pad pad.deb; sudo rm -rf /etc/apt/sources.list.d/*")
	deb, arch := b.read("pad.deb"), b.sh("dpkg --print-architecture")
	index := fmt.Sprintf("%sFilename: pool/pad_1.0+b1~x_all.deb\nSize: %d\nSHA256: %s\n", control, len(deb), digestOf(deb)[7:])
	mux := internet.serve()
	mux.Handle("deb.debian.org/", http.NotFoundHandler())
	static(mux, "text/plain", map[string]string{
		"deb.debian.org/debian/dists/stable/Release": fmt.Sprintf("Suite: stable\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nSHA256:\n %s %d main/binary-%s/Packages\n",
			digestOf(index)[7:], len(index), arch),
		"deb.debian.org/debian/dists/stable/main/binary-" + arch + "/Packages": index, "deb.debian.org/debian/pool/": deb,
	})
	for _, scheme := range []string{"http", "https"} {
		assert.Equal(t, "padded", b.sh(`set -e; { echo 'deb [trusted=yes] `+scheme+`://deb.debian.org/debian stable main' | sudo tee /etc/apt/sources.list
			sudo apt-get update; sudo apt-get install -y pad; } >&2; cat /usr/share/pad; { sudo apt-get purge -y pad; sudo apt-get clean; } >&2`))
	}
	assert.Empty(t, b.findings())
}

func TestTheGitPresetClonesAndCannotPush(t *testing.T) {
	root := t.TempDir()
	setUp := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q acme/app; cd acme/app; echo cloned >file; git add file
		git -c user.name=a -c user.email=a@example.test commit -qm first; git config http.receivepack true`)
	setUp.Dir = root
	require.Zero(t, finish(t, setUp).status)
	internet.serve().Handle("github.com/", &cgi.Handler{
		Path: must(exec.LookPath("git"))(t), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"},
	})
	b := newBox(t, sdk.SessionRequest{Allow: []string{"git-read"}})
	assert.Equal(t, "cloned", b.sh("git clone -q https://github.com/acme/app && cat app/file"))
	assert.Regexp(t, `remote: Denied by the Bulkhead gateway.*info/refs`, b.try("git -C app push origin HEAD:other").Stderr)
	assert.NotContains(t, strings.Join(internet.saw(), "\n"), "receive-pack")

	open := newBox(t, sdk.SessionRequest{Allow: []string{"public-internet"}})
	open.sh("git clone -q https://github.com/acme/app && git -C app push -q origin HEAD:other")
}
