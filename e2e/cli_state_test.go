package e2e

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// cliIn runs as a company's owner, in an empty directory.
func cliIn(c *company) cli {
	return cli{dir: c.t.TempDir(), env: cliWithKey(c.ownerToken).env}
}

// complains runs a command that must fail, and returns what it says.
func (c cli) complains(t *testing.T, args ...string) string {
	t.Helper()
	result := c.run(t, args...)
	require.NotZero(t, result.status, args)
	return result.stderr
}

// runningCLI is a command whose two outputs are read as they come.
type runningCLI struct {
	*exec.Cmd
	t      *testing.T
	output *bufio.Reader
}

func (c cli) begin(t *testing.T, args ...string) runningCLI {
	cmd := c.command(t, args...)
	output := must(cmd.StdoutPipe())(t)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	overdue := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { overdue.Stop() })
	return runningCLI{cmd, t, bufio.NewReader(output)}
}

// await reads on to a line that matches, and returns the pattern's last group.
func (r runningCLI) await(pattern string) string {
	r.t.Helper()
	for seen := ""; ; {
		line, err := r.output.ReadString('\n')
		if found := regexp.MustCompile(pattern).FindStringSubmatch(line); found != nil {
			return found[len(found)-1]
		}
		seen += line
		require.NoError(r.t, err, "no %s in: %s", pattern, seen)
	}
}

func (r runningCLI) status() int {
	_, _ = io.Copy(io.Discard, r.output)
	_ = r.Wait()
	return r.ProcessState.ExitCode()
}

func (r runningCLI) interrupt() int {
	require.NoError(r.t, r.Process.Signal(os.Interrupt))
	return r.status()
}

func TestTemplateCommandsBuildADirectory(t *testing.T) {
	c := cliIn(staff(t, shared))
	repo := checkout{t, c.dir}
	repo.write("Dockerfile", "\ufeffFROM base\r\nARG WORD\r\nCOPY --chmod=755 . /srv/app\r\nRUN printf '\\033[2J%s\\n' $WORD | tee /tmp/word\r\n")
	repo.write(".dockerignore", "Dockerfile\r\n.*\r\n")
	repo.write(".env", "private")
	repo.write("src/main", "")
	build := []string{"template", "build", "app", ".", "--build-arg", "WORD=a,b", "--memory", "256", "--start", "touch /tmp/up", "--ready", "test -e /tmp/up"}
	first := c.run(t, build...)
	require.Zero(t, first.status, first.stderr)
	assert.Contains(t, first.stderr, "\n"+`\x1b[2Ja,b`+"\n")
	assert.Equal(t, "/tmp/up\n\n/srv/app:\nsrc", c.ok(t, "run", "--template", "app", "ls", "-A", "/tmp/up", "/srv/app"))

	shown := cliJSON[sdk.Template](t, c, "template", "show", "app")
	assert.Equal(t, []any{first.stdout, int64(256)}, []any{shown.Image + "\n", shown.MemoryMiB})
	assert.Regexp(t, "app +Dockerfile +"+shown.Image[:19], c.ok(t, "template", "ls"))
	assert.Contains(t, c.ok(t, "template", "builds", "log", shown.BuildID), "\x1b[2Ja,b\n", "a pipe gets the log as it was written")
	onTerminal := c.command(t, "template", "builds", "log", shown.BuildID)
	onTerminal.Stdin = nil
	terminal := must(pty.Start(onTerminal))(t)
	defer terminal.Close()
	screen{t, terminal}.expect("", `\x1b[2Ja,b`)
	require.NoError(t, onTerminal.Wait())
	assert.Equal(t, "workers: 1", c.ok(t, "template", "prefetch", "app"))
	assert.Contains(t, c.ok(t, "template", "packages", "app"), "CycloneDX")
	assert.Contains(t, c.ok(t, "__complete", "run", "--template", ""), "\napp\n")

	repo.write(".env", "changed, and no part of the build")
	assert.Equal(t, 2, strings.Count(c.run(t, build...).stderr, "Cached"))
	assert.Equal(t, "app", c.ok(t, "template", "rm", "app"))
	assert.Equal(t, sdk.CodeNotFound, c.refused(t, "template", "show", "app").Code)
}

func TestTemplateCommandsStopABuild(t *testing.T) {
	c := cliIn(staff(t, shared))
	c.stdin = "FROM base\nRUN echo begun; sleep 600\n"
	building := c.begin(t, "template", "build", "slow", "-f", "-", "--no-cache")
	building.await("^begun")
	assert.Equal(t, 130, building.interrupt())
	assert.Regexp(t, "slow +failed .* it was cancelled", c.ok(t, "template", "builds", "ls", "slow"))

	id := c.ok(t, "template", "build", "slow", "-f", "-", "--detach")
	assert.Contains(t, c.ok(t, "template", "builds", "show", id), "template: slow")
	c.ok(t, "template", "builds", "cancel", id)
	assert.Equal(t, sdk.CodeBuildFailed, c.refused(t, "template", "builds", "log", id).Code)

	c.stdin = "FROM base\nRUN printf oops; exit 3\n"
	assert.Contains(t, c.complains(t, "template", "build", "bad", "-f", "-"), "\noops\nbulkhead: line 2: RUN: it exited with 3")
	c.stdin = "FROM base\nCMD [\"serve\"]\n"
	assert.Contains(t, c.complains(t, "template", "build", "bad", "-f", "-"), "line 2: CMD is not supported")
}

func TestTemplateCommandsTakeImages(t *testing.T) {
	company := staff(t, shared)
	c := cliIn(company)
	pack := func(files map[string][]byte) []byte {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for name, content := range files {
			require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
			must(archive.Write(content))(t)
		}
		require.NoError(t, archive.Close())
		return packed.Bytes()
	}
	layer := pack(map[string][]byte{"greeting": []byte("from the image")})
	config := fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, digest.FromBytes(layer))
	c.stdin = string(pack(map[string][]byte{"layer.tar": layer, "config.json": config, "manifest.json": []byte(`[{"Config": "config.json", "Layers": ["layer.tar"]}]`)}))
	c.ok(t, "template", "build", "saved", "--archive", "-")

	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "config": {"mediaType": %q, "digest": %q, "size": %d}, "layers": [{"mediaType": %q, "digest": %q, "size": %d}]}`,
		ocispec.MediaTypeImageConfig, digest.FromBytes(config), len(config), ocispec.MediaTypeImageLayer, digest.FromBytes(layer), len(layer))
	held := map[string][]byte{"1": manifest}
	for _, content := range [][]byte{manifest, config, layer} {
		held[digest.FromBytes(content).String()] = content
	}
	internet.serve().HandleFunc("/v2/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if content, found := held[path.Base(r.URL.Path)]; found {
			w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
			_, _ = w.Write(content)
		} else {
			http.NotFound(w, r)
		}
	})
	const image = "api.collab.test/tools:1"
	company.secret("pull", "me:password", onHosts("api.collab.test"))
	pinned := c.ok(t, "template", "build", "pulled", "--image", image, "--registry-secret", "pull")
	assert.Regexp(t, `(?s)pulled +`+image+`.*saved +archive`, c.ok(t, "template", "ls"))
	id := c.ok(t, "session", "new", "--image", image, "--registry-secret", "pull", "--user", "1000")
	assert.Equal(t, "from the image", c.ok(t, "cp", id+":/greeting", "-"))
	assert.Contains(t, c.complains(t, "session", "new", "--image", image), "wants other credentials")
	assert.Regexp(t, id+" +running +"+pinned[:19], c.ok(t, "session", "ls"))
}

func TestStateCommands(t *testing.T) {
	c := cliIn(staff(t, shared))
	id := c.ok(t, "session", "new", "--root", "--user", "root", "--idle-timeout", "10m", "--on-idle", "pause")
	sh := func(id, script string) string { return c.ok(t, "exec", id, "sh", "-c", script) }
	sh(id, `echo first >/note; touch "/$(printf 'a\033[2J')"; rm /usr/bin/yes`)
	sleeper := c.ok(t, "exec", "-d", id, "sleep", "600")
	snapshot := c.ok(t, "snapshot", "new", id, "before", "--keep", "1d")
	assert.Regexp(t, snapshot+" +before +"+id+" +disk,memory ", c.ok(t, "snapshot", "ls", id))
	assert.Regexp(t, `(?s) /a\\x1b\[2J\n.*file +0644 +0:0 +6 [^\n]* /note\n.*deleted [ -]+/usr/bin/yes`, c.ok(t, "snapshot", "changes", "before"))
	c.ok(t, "snapshot", "get", "before", "/note", "-o", "note")
	assert.Equal(t, "first\n", string(must(os.ReadFile(filepath.Join(c.dir, "note")))(t)))

	sh(id, "echo second >/note")
	assert.Contains(t, c.ok(t, "session", "pause", id), "paused until ")
	assert.Regexp(t, id+" +paused: wakes ", c.ok(t, "session", "ls"))
	assert.Contains(t, c.ok(t, "__complete", "session", "resume", ""), id)
	forks := strings.Fields(c.ok(t, "session", "fork", id, "-n", "2", "-l", "copy=yes"))
	require.Len(t, forks, 2)
	assert.Equal(t, "second", sh(forks[1], "cat /note"))
	assert.ElementsMatch(t, forks, strings.Fields(c.ok(t, "session", "rm", "-l", "copy=yes")))

	assert.Contains(t, c.ok(t, "session", "rollback", id, "before", "--require-memory"), "running until ")
	assert.Equal(t, "first", sh(id, "cat /note"))
	assert.Regexp(t, sleeper+".* running", c.ok(t, "process", "ls", id))
	c.ok(t, "session", "pause", id, "--disk-only")
	assert.Contains(t, c.run(t, "session", "resume", id).stderr, "without its processes")

	assert.Equal(t, "first", c.ok(t, "run", "--snapshot", "before", "cat", "/note"))
	assert.Equal(t, "before", c.ok(t, "snapshot", "rm", "before"))
	assert.Equal(t, sdk.CodeNotFound, c.refused(t, "snapshot", "show", snapshot).Code)
	c.ok(t, "template", "build", "kept", "--session", id)
	assert.Regexp(t, "kept +"+id, c.ok(t, "template", "ls"))
}

func TestVolumeCommands(t *testing.T) {
	c := cliIn(staff(t, shared))
	checkout{t, c.dir}.write("quotas.yaml", "customers: {acme: {max_state_bytes: 20000000}}")
	c.ok(t, "apply", "-f", c.dir)
	volume := c.ok(t, "volume", "new", "cache", "--size", "16", "--customer", "acme")
	assert.Regexp(t, "acme .* 16777216/20000000 ", c.ok(t, "quota", "ls"))
	assert.Equal(t, "max_state_bytes", c.refused(t, "volume", "new", "more", "--size", "16", "--customer", "acme").Quota.Name)
	c.ok(t, "quota", "set", "customer", "acme", "--max-state-bytes", "1e9")
	assert.Contains(t, c.ok(t, "quota", "ls"), " 16777216/1000000000 ")

	assert.Contains(t, c.complains(t, "session", "new", "--customer", "acme", "-v", "cache:/cache"), "--allow volume:cache")
	id := c.ok(t, "session", "new", "--customer", "acme", "--allow", "volume:cache", "-v", "cache:/cache/")
	c.ok(t, "exec", id, "sh", "-c", "echo kept >/cache/note")
	assert.Equal(t, "cache", c.ok(t, "session", "save", id))
	assert.Regexp(t, "cache +16 .* "+id, c.ok(t, "volume", "ls"))
	assert.Equal(t, "kept", c.ok(t, "run", "--customer", "acme", "--allow", "volume:cache", "-v", "cache:/mnt:ro", "sh", "-c", "! touch /mnt/more && cat /mnt/note"))
	assert.Contains(t, c.complains(t, "volume", "rm", "cache"), sdk.CodeConflict)
	c.ok(t, "session", "rm", id)
	assert.Contains(t, c.ok(t, "volume", "show", "cache"), "id: "+volume)
	assert.Equal(t, "cache", c.ok(t, "volume", "rm", "cache"))
}

func TestPortCommands(t *testing.T) {
	company := staff(t, shared)
	c := cliWithKey(company.APIKey)
	company.policy("p", development("ports: [7000-7002]"))
	b := newBoxOn(t, company.backend, sdk.SessionRequest{Policy: "p"})
	// Port 7001 answers only once its input has ended.
	b.write("serve.py", `import socket
web, shout = (socket.create_server(("127.0.0.1", port)) for port in (7000, 7001))
open("up", "w")
for server in shout, web, shout:
    with server.accept()[0] as conn:
        if server is web:
            conn.recv(65536)
            conn.sendall(b"HTTP/1.0 200 OK\r\n\r\npage")
        else:
            conn.sendall(conn.makefile("rb").read().upper())
`)
	b.start("python3 serve.py")
	b.awaitShell("test -e up")

	forwarding := c.begin(t, "port-forward", b.ID, ":7001", "0:7002")
	served, closed := forwarding.await(`^(127\.0\.0\.1:\d+) -> 7001`), forwarding.await(`^(\S+) -> 7002`)
	exchange := func(address, input string) ([]byte, error) {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		_, err = io.WriteString(conn, input)
		err = errors.Join(err, conn.(*net.TCPConn).CloseWrite())
		answer, errRead := io.ReadAll(conn)
		return answer, errors.Join(err, errRead)
	}
	require.Error(t, failure(exchange(closed, "")), "a failure does not look like an empty answer")
	forwarding.await("port 7002: .*" + sdk.CodePortClosed)
	assert.Equal(t, 1<<20, bytes.Count(must(exchange(served, strings.Repeat("a", 1<<20)))(t), []byte("A")))
	_, taken, _ := strings.Cut(served, ":")
	assert.Contains(t, c.complains(t, "port-forward", b.ID, taken+":7000"), "already in use; give another")

	refused := c.begin(t, "port-forward", b.ID, ":9000")
	require.Error(t, failure(exchange(refused.await(`^(\S+) ->`), "")))
	refused.await("does not open port 9000")
	assert.Equal(t, 1, refused.status())

	link := must(url.Parse(c.ok(t, "link", "new", b.ID, "7000", "--ttl", "5m")))(t)
	visit := must(http.NewRequestWithContext(t.Context(), http.MethodGet, shared.URL, nil))(t)
	visit.Host = link.Host
	visit.Header.Set(sdk.LinkTokenHeader, link.Query().Get(sdk.LinkTokenParameter))
	page, err := client.HTTP.Do(visit)
	require.NoError(t, err)
	defer page.Body.Close()
	assert.Equal(t, "page", string(must(io.ReadAll(page.Body))(t)))
	assert.Regexp(t, `lnk_\w+ +7000 +private`, c.ok(t, "link", "ls", b.ID))
	assert.Contains(t, c.complains(t, "link", "new", b.ID, "7000", "--public"), "does not make port 7000 public")
	c.ok(t, "link", "rm", cliJSON[[]sdk.Link](t, c, "link", "ls", b.ID)[0].ID)
	assert.Empty(t, cliJSON[[]sdk.Link](t, c, "link", "ls", b.ID))

	company.policy("p", development("ports: [7000-7002]\nsteps: [{step: port}]"))
	answered := make(chan string, 1)
	go func() {
		answer, _ := exchange(served, "held")
		answered <- string(answer)
	}()
	company.approve(forwarding.await(`approvals show (\w+)`))
	assert.Equal(t, "HELD", <-answered)
	assert.Equal(t, 130, forwarding.interrupt())
}

func TestStateCommandsNameWhatIsWrong(t *testing.T) {
	c := cli{dir: t.TempDir()}
	for command, cause := range map[string]string{
		"template build a":                           "give one source",
		"template build a . --archive b":             "give one source",
		"template build a .":                         ". has no Dockerfile",
		"template build a . --policy p.yaml":         "a stored policy's name",
		"template build a --archive .":               "is a directory",
		"template build a --archive b --allow other": "only for a Dockerfile",
		"session new --snapshot=":                    "it is empty",
		"session new -v cache":                       "NAME:/PATH",
		"session new -v ./src:/src":                  "no directory of this machine",
		"session fork a -n 0":                        "1 or more",
		"snapshot get a note":                        "not an absolute path",
		"link new a 65536":                           "not a port",
	} {
		assert.Contains(t, c.complains(t, strings.Fields(command)...), cause, command)
	}
}
