package gateway

import (
	"bufio"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGitClonesAndPrintsWhyItCannotPush(t *testing.T) {
	w, dir := newWorld(t), t.TempDir()
	backend := &cgi.Handler{Path: must(exec.LookPath("git")), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	w.serve(backend.ServeHTTP, "git.test:443")
	b := w.open(rules("rules: [{preset: git-read, host: git.test}]"))
	// With no sandbox to intercept it, git is led to the gateway as to a proxy.
	way := w.serveTCP(func(conn net.Conn) {
		onward := must(b.dialContext(t.Context(), "tcp", must(http.ReadRequest(bufio.NewReader(conn))).Host))
		defer onward.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(conn, onward) }()
		_, _ = io.Copy(onward, conn)
	})
	root := filepath.Join(dir, "root.pem")
	require.NoError(t, os.WriteFile(root, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tenantCA.cert}), 0o600))
	git := func(args ...string) (string, error) {
		command := exec.CommandContext(t.Context(), "git", append([]string{"-c", "user.name=a", "-c", "user.email=a@git.test"}, args...)...)
		command.Dir, command.Env = dir, []string{"HOME=" + dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_SSL_CAINFO=" + root, "https_proxy=http://" + way}
		output, err := command.CombinedOutput()
		return string(output), err
	}
	for _, args := range [][]string{
		{"init", "team/repo"}, {"-C", "team/repo", "commit", "--allow-empty", "-m", "first"}, {"clone", "https://git.test/team/repo", "copy"},
	} {
		output, err := git(args...)
		require.NoError(t, err, output)
	}
	output, err := git("-C", "copy", "push", "origin", "HEAD:refs/heads/new")
	require.Error(t, err)
	assert.Contains(t, output, "remote: Denied by the Bulkhead gateway (no_rule)")
}
