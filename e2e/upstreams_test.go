package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/names"
)

// Every name that a test's policy allows, and that it then asks for, is pinned
// here. So the gateway never resolves one or dials anything else.
var pinnedHosts = strings.Fields(`api.collab.test pay.test other.test mcp.test db.test xn--bcher-kva.test impostor.other.test
	pypi.org files.pythonhosted.org registry.npmjs.org proxy.golang.org deb.debian.org security.debian.org github.com registry.test
	api.github.com api.openai.com s3.aws.test sts.aws.test tokens.test`)

const noEgress = "{version: 1, tier: development}"

// upstreams is the internet, as far as tests go. It keeps its own log of what reached it.
type upstreams struct {
	*upstream.Server
	mu      sync.Mutex
	handler http.Handler
	log     []*http.Request
}

func newInternet(dir string) (u *upstreams, err error) {
	u = &upstreams{handler: http.NotFoundHandler()}
	if u.Server, err = upstream.Start(dir, u, pinnedHosts...); err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := u.TCP.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("hello\n"), conn))
			}()
		}
	}()
	return u, nil
}

func (u *upstreams) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.mu.Lock()
	handler := u.handler
	u.log = append(u.log, r.Clone(context.Background()))
	u.mu.Unlock()
	handler.ServeHTTP(w, r)
}

// serve starts an empty log, and returns the mux for a test's routes. Any other request gets "ok".
func (u *upstreams) serve() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	u.mu.Lock()
	defer u.mu.Unlock()
	u.handler, u.log = mux, nil
	return mux
}

// saw lists the requests that arrived, each with the values of these headers.
func (u *upstreams) saw(headers ...string) (lines []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, r := range u.log {
		line := r.Method + " " + r.Host + r.RequestURI
		for _, name := range headers {
			line += " " + r.Header.Get(name)
		}
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

func development(rest string) string { return "version: 1\ntier: development\n" + rest }

// under starts a session under a development policy with these rules.
func under(t *testing.T, rules ...string) box {
	t.Helper()
	return newBox(t, sdk.SessionRequest{PolicyDocument: development("rules:\n- " + strings.Join(rules, "\n- "))})
}

// curl returns the reply's body, or the code of the gateway's refusal, or curl's own status.
func (b box) curl(arguments string) string {
	b.t.Helper()
	result := b.try("curl -sS -m 30 " + arguments)
	var refusal struct{ Type, Code string }
	if json.Unmarshal([]byte(result.Stdout), &refusal) == nil && strings.HasPrefix(refusal.Type, "urn:bulkhead:problem:egress") {
		return refusal.Code
	} else if result.ExitCode != 0 {
		return fmt.Sprint("curl ", result.ExitCode)
	}
	return result.Stdout
}

func (b box) decisions() (all []render.Decided) {
	for _, record := range b.records(wire.RecordRequest, wire.RecordDial, wire.RecordCut) {
		all = append(all, render.Detail[render.Decided](record))
	}
	return all
}

func (b box) install(name, program string) {
	b.t.Helper()
	file := must(os.Open(program))(b.t)
	defer file.Close()
	must(b.files.Write(b.t.Context(), ".local/bin/"+name, file, 0o755))(b.t)
}

var buildInside = sync.OnceValues(func() (string, error) {
	path := filepath.Join(shared.Dir, "inside")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s", "-o", path, "./inside")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

// staff is a company whose service account may use any development policy and any secret.
func staff(t *testing.T, dev *devproc.Dev) *company {
	c := newCompany(t, dev, sdk.Quota{})
	must(c.owner.ChangeAccount(t.Context(), "default", sdk.AccountSettings{Policies: []string{"*"}, Secrets: []string{"*"}}))(t)
	return c
}

func (c *company) policy(name, document string) *sdk.Policy {
	c.t.Helper()
	saved := must(c.owner.PutPolicy(c.t.Context(), name, []byte(document)))(c.t)
	require.True(c.t, saved.Rollout.Applied)
	return saved
}

func (c *company) secret(name, value string, settings sdk.SecretSettings) *sdk.Secret {
	c.t.Helper()
	saved := must(c.owner.PutSecret(c.t.Context(), name, sdk.SecretRequest{Value: value, SecretSettings: settings}))(c.t)
	require.True(c.t, saved.Rollout.Applied)
	return saved
}

func onHosts(hosts ...string) sdk.SecretSettings { return sdk.SecretSettings{Hosts: hosts} }

// endless serves one event, and then holds the stream open. The channel closes when that is cut.
func endless(mux *http.ServeMux, pattern string) <-chan struct{} {
	cut := make(chan struct{})
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		close(cut)
	})
	return cut
}

// listen starts curl on an endless stream, and returns once the first event has come.
func (b box) listen(arguments string) *sdk.Stream {
	b.t.Helper()
	stream := b.stream(shell("curl -sN " + arguments))
	require.Contains(b.t, string(must(nextEvent(stream))(b.t).Data), "data: first")
	return stream
}

func requireCut(t *testing.T, stream *sdk.Stream, upstream <-chan struct{}) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	require.NotZero(t, must(stream.Wait(ctx, io.Discard, io.Discard))(t).ExitCode, "a cut is an error, not a clean end")
	select {
	case <-upstream:
	case <-ctx.Done():
		require.Fail(t, "the upstream's end is still open")
	}
}

// asLocalhost is the address at which the gateway takes a connection to be for
// localhost, the one name that a worker resolves without asking anyone.
var asLocalhost = names.Address("localhost").String()
