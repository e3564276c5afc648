package deploy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const composeURL = "https://localhost:7700"

func TestComposeFile(t *testing.T) {
	t.Parallel()
	p, other := newProject(t), newProject(t)
	for name, s := range p.Services {
		for _, port := range s.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		assert.True(t, name == "worker" || (s.ReadOnly && !s.Privileged && slices.Contains(s.CapDrop, "ALL")), "%s is not confined", name)
		if _, reached := s.Networks["workers"]; reached {
			assert.Contains(t, []string{"server", "worker"}, name)
		}
	}
	worker := p.Services["worker"]
	assert.Equal(t, []string{"workers"}, slices.Collect(maps.Keys(worker.Networks)))
	require.Len(t, worker.Secrets, 1)
	assert.Equal(t, "ca.crt", worker.Secrets[0].Source)

	first := map[string]string{}
	for name := range p.Secrets {
		first[name] = p.secret(t, name)
		assert.NotEqual(t, first[name], other.secret(t, name), "%s is the same in every deployment", name)
	}
	p.init(t)
	for name := range p.Secrets {
		assert.Equal(t, first[name], p.secret(t, name), "init.sh replaced %s", name)
	}
	secrets, err := os.Stat(filepath.Dir(p.Secrets["ca.crt"].File))
	require.NoError(t, err)
	assert.EqualValues(t, 0o700, secrets.Mode().Perm())
	assert.NoFileExists(t, filepath.Join(p.dir, "deploy/compose/secrets/ca.key"))
}

func TestComposeServices(t *testing.T) {
	t.Parallel()
	ctx, e := t.Context(), &engine{project: newProject(t), t: t, started: map[string]*container{}}
	for name := range e.Services {
		e.up(name)
	}
	operator := signIn(t, e.project)
	tenant, err := operator.CreateTenant(ctx, sdk.TenantRequest{Name: "acme"})
	require.NoError(t, err)
	agent := operator.WithToken(tenant.APIKey)
	e.awaitHealth("worker")

	session, err := agent.CreateSession(ctx, sdk.SessionRequest{})
	require.NoError(t, err)
	result, err := agent.Exec(ctx, session.ID, sdk.ExecRequest{Command: "dmesg; seq 300000 >numbers; curl -s https://denied.test"})
	require.NoError(t, err)
	assert.Contains(t, result.Stdout, "gVisor")
	artifact, err := agent.CreateArtifact(ctx, session.ID, sdk.ArtifactRequest{Path: "numbers"})
	require.NoError(t, err)
	checkMetricsAreServed(t, get(t, e.browser(t), "http://127.0.0.1:7702/metrics").body+get(t, e.browser(t), "http://127.0.0.1:7703/metrics").body)

	status, err := e.exec("server", "curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "http://s3:8333/bulkhead/")
	require.NoError(t, err)
	assert.Equal(t, "403", status, "S3 must ask for its key")
	powers, err := e.exec("postgres", "psql", "-Atc", "SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = 'bulkhead'")
	require.NoError(t, err)
	assert.Equal(t, "f\n", powers)

	// Unlike a worker on a host, this one takes its sandboxes with it.
	e.crash("worker")
	for _, name := range []string{"server", "postgres"} {
		e.stop(name)
	}
	require.NoError(t, os.RemoveAll(filepath.Join(e.dir, "volumes/server")), "so that the artifact can only come from S3")
	for _, name := range []string{"postgres", "server", "worker"} {
		e.start(name)
		e.awaitHealth(name)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		lost, err := agent.GetSession(ctx, session.ID)
		require.NoError(t, err)
		assert.Equal(t, sdk.StateEnded, lost.State)
	}, time.Minute, 100*time.Millisecond)
	content, err := agent.ReadArtifact(ctx, artifact.ID)
	require.NoError(t, err)
	defer content.Close()
	numbers, err := io.ReadAll(content)
	require.NoError(t, err)
	assert.Equal(t, 300000, strings.Count(string(numbers), "\n"))
	session, err = agent.CreateSession(ctx, sdk.SessionRequest{})
	require.NoError(t, err)
	require.NoError(t, agent.DeleteSession(ctx, session.ID))
	e.stop("worker")
}

// signIn is `bulkhead login`, with a person at the browser.
func signIn(t *testing.T, p *project) *sdk.Client {
	client, err := sdk.New(composeURL, "")
	require.NoError(t, err)
	client.HTTP = &http.Client{Transport: p.browser(t).Transport}
	granted, err := client.Login(t.Context(), func(address, code string) {
		browser := p.browser(t)
		form := get(t, browser, address+"&issuer=platform/compose")
		require.Contains(t, form.body, `type="password"`)
		wrong := post(t, browser, form.url, url.Values{"name": {"operator"}, "password": {"wrong"}})
		require.Equal(t, http.StatusUnauthorized, wrong.status)
		question := post(t, browser, form.url, url.Values{"name": {"operator"}, "password": {p.secret(t, "operator-password")}})
		require.Contains(t, question.body, code)
		answer := post(t, browser, question.url, url.Values{"user_code": {code}, "decision": {"approve"}})
		require.Equal(t, http.StatusOK, answer.status, answer.body)
	})
	require.NoError(t, err)
	return client.WithToken(granted.Token)
}

// browser is on the host: it trusts ca.crt, and reaches only the ports that are published.
func (p *project) browser(t *testing.T) *http.Client {
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(p.secret(t, "ca.crt"))))
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, wanted, _ := net.SplitHostPort(address)
		for _, s := range p.Services {
			for _, port := range s.Ports {
				if port.Published == wanted && (host == port.HostIP || strings.HasSuffix("."+host, ".localhost")) {
					return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+strconv.Itoa(port.Target))
				}
			}
		}
		return nil, fmt.Errorf("%s is not published", address)
	}
	return &http.Client{Jar: jar, Transport: &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}
