// Package faults breaks the parts of a deployment under load: two servers and three workers, each in
// a network namespace of its own, on Postgres, Redis and S3. It needs root and `make build`.
package faults

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

const (
	lease        = 10 * time.Second
	upstreamHost = "api.test"
	secretValue  = "the-upstream-credential"
	// loadQuota is less than the load asks for, so that some always wait.
	loadQuota = 2
	policy    = `{version: 1, tier: development, secrets: [{name: token, env: TOKEN}], rules: [{name: all, effect: allow, host: api.test}],
  gates: [{name: review, host: api.test, paths: ["/gated/**"]}]}`
)

type node struct {
	*testbed.Daemon
	*machine
	name string
}

func (n *node) layout() host.Layout {
	return host.NewLayout(filepath.Join(n.Dir, "data", "worker"), "")
}

// metric returns the sum of the series that match a pattern.
func (n *node) metric(t *testing.T, pattern string) (sum float64) {
	t.Helper()
	found := regexp.MustCompile(`(?m)^bulkhead_`+pattern+` (\S+)$`).FindAllStringSubmatch(must(n.Get("/metrics"))(t), -1)
	require.NotEmpty(t, found, pattern)
	for _, series := range found {
		sum += must(strconv.ParseFloat(series[1], 64))(t)
	}
	return sum
}

type cluster struct {
	dir              string
	postgres         *testbed.Postgres
	redis            *testbed.Redis
	s3               *testbed.S3
	issuer           *testbed.Issuer
	db               *sql.DB
	roots            *x509.CertPool
	servers, workers []*node
	tenant           *sdk.Tenant
	// secrets must be in no log, metric or trace.
	secrets []string

	mu sync.Mutex
	// hits counts what the upstream has been sent, by path.
	hits  map[string]int
	spans []byte
}

func must[Value any](value Value, err error) func(*testing.T) Value {
	return func(t *testing.T) Value {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !done(); time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func (c *cluster) client(server int, token string) *sdk.Client {
	client, _ := sdk.New("https://"+c.servers[server%len(c.servers)].Listen, token)
	client.HTTP.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.roots}, IdleConnTimeout: time.Second}
	return client
}

func (c *cluster) operator(server int) *sdk.Client {
	return c.client(server, c.issuer.Token("operator"))
}
func (c *cluster) owner(server int) *sdk.Client   { return c.client(server, c.issuer.Token("owner")) }
func (c *cluster) backend(server int) *sdk.Client { return c.client(server, c.tenant.APIKey) }

func (c *cluster) hitsOn(path string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hits[path]
}

// serveOutside is the sandboxes' upstream, and the collector of traces.
func (c *cluster) serveOutside(t *testing.T) {
	web := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.mu.Lock()
		defer c.mu.Unlock()
		if r.TLS == nil {
			c.spans = append(c.spans, body...)
		} else if c.hits[r.URL.Path]++; r.Header.Get("Authorization") == "Bearer "+secretValue {
			_, _ = io.WriteString(w, "welcome")
		}
	})}
	secure, plain := must(net.Listen("tcp", hub+":443"))(t), must(net.Listen("tcp", hub+":4318"))(t)
	go func() { _ = web.ServeTLS(secure, filepath.Join(c.dir, "cert.pem"), filepath.Join(c.dir, "key.pem")) }()
	go func() { _ = web.Serve(plain) }()
	t.Cleanup(func() { _ = web.Close() })
}

func (c *cluster) addNode(t *testing.T, kind string, number int, config string) *node {
	n := &node{machine: newMachine(t, number), name: fmt.Sprint(kind, number)}
	config += fmt.Sprintf("trust: [%s/cert.pem]\ntraces: {url: 'http://%s:4318', ratio: 1}\nlog: {level: debug}\n", c.dir, hub)
	n.Daemon = must(testbed.NewDaemon(kind, filepath.Join(c.dir, n.name), n.address, config))(t)
	n.Within = n.within
	t.Cleanup(func() {
		if _, err := os.Stat(n.layout().Run); err == nil && !n.Running() {
			_ = n.Start() // only it can clear up after its own crash
		}
		if n.Stop(syscall.SIGTERM); t.Failed() {
			t.Log(n.name, regexp.MustCompile(`(?m)^.*"DEBUG".*\n`).ReplaceAllString(n.Log(), ""))
		}
	})
	return n
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{dir: must(os.MkdirTemp("/var/tmp", "bulkhead-faults-"))(t), roots: x509.NewCertPool(), hits: map[string]int{}}
	t.Cleanup(func() { _ = os.RemoveAll(c.dir) })
	makeBridge(t)
	c.roots.AddCert(writeCertificate(t, c.dir))
	c.serveOutside(t)
	c.startServers(t)
	c.tenant = must(c.operator(0).CreateTenant(t.Context(), sdk.TenantRequest{Name: "tenant"}))(t)
	c.secrets = append(c.secrets, c.tenant.APIKey, c.tenant.OwnerInvitation, secretValue)
	c.startWorkers(t)

	ctx, owner := t.Context(), c.owner(0)
	must(owner.AcceptInvitation(ctx, c.tenant.OwnerInvitation))(t)
	must(owner.ChangeAccount(ctx, "default", sdk.AccountSettings{Policies: []string{"*"}, Secrets: []string{"*"}}))(t)
	must(owner.PutSecret(ctx, "token", sdk.SecretRequest{Value: secretValue, SecretSettings: sdk.SecretSettings{Hosts: []string{upstreamHost}}}))(t)
	must(owner.PutPolicy(ctx, "p", []byte(policy)))(t)
	require.NoError(t, owner.SetQuota(ctx, sdk.QuotaRequest{Scope: sdk.ScopeCustomer, Subject: "load", Quota: sdk.Quota{MaxSessions: new(int64(loadQuota))}}))
	return c
}

func (c *cluster) startServers(t *testing.T) {
	var err error
	c.postgres, err = testbed.StartPostgres()
	t.Cleanup(c.postgres.Remove)
	require.NoError(t, err)
	database := must(c.postgres.NewDatabase(t.Context()))(t)
	c.db = must(sql.Open("pgx", c.postgres.URL("admin", "test1")))(t)
	c.redis, c.s3 = must(testbed.StartRedis(filepath.Join(c.dir, "redis"), hub))(t), must(testbed.StartS3(filepath.Join(c.dir, "s3"), hub))(t)
	c.issuer = must(testbed.StartIssuer(hub))(t)
	t.Cleanup(func() { c.redis.Stop(syscall.SIGKILL); c.s3.Stop(syscall.SIGKILL); c.issuer.Close(); _ = c.db.Close() })
	masterKey, bucket := testbed.NewMasterKey(), c.s3.Config
	c.secrets = []string{masterKey, c.redis.Password, bucket.SecretAccessKey}
	for number := 11; number <= 12; number++ {
		server := c.addNode(t, "server", number, c.issuer.Config+fmt.Sprintf(`database: %s
redis: %s
s3: {url: %q, region: %s, access_key_id: %s, secret_access_key: %s}
tls: {cert: %s/cert.pem, key: %[7]s/key.pem}
peers: {listen: "10.77.0.%d:7701"}
worker: {lease: %s}
`, database, c.redis.URL, bucket.URL, bucket.Region, bucket.AccessKeyID, bucket.SecretAccessKey, c.dir, number, lease))
		server.Env, c.servers = append(server.Env, "BULKHEAD_MASTER_KEY="+masterKey), append(c.servers, server)
		require.NoError(t, server.Launch()) // both migrate the empty database at once
	}
	for _, server := range c.servers {
		require.NoError(t, server.Await())
	}
}

// startWorkers gives each a pool to itself, so that a test can aim at one. The last has a disk of its own.
func (c *cluster) startWorkers(t *testing.T) {
	for number := 21; number <= 23; number++ {
		name := fmt.Sprint("worker", number)
		if number == 23 {
			mountDisk(t, filepath.Join(c.dir, name, "data"))
		}
		must(c.operator(0).PutPool(t.Context(), name, sdk.PoolSettings{}))(t)
		token := must(c.operator(1).CreateJoinToken(t.Context(), sdk.JoinTokenRequest{Pool: name}))(t).Token
		worker := c.addNode(t, "worker", number, fmt.Sprintf(`worker: {name: %s, server_url: "https://%s, https://%s", min_free_disk_mib: 64, warm_sandboxes: 0, drain_timeout: 3s}
gateway: {trust: [%s/cert.pem], upstreams: {"%s:443": {address: "%s:443", tenants: [%s]}}}
`, name, c.servers[0].Listen, c.servers[1].Listen, c.dir, upstreamHost, hub, c.tenant.ID))
		worker.Env, c.workers, c.secrets = append(worker.Env, "BULKHEAD_WORKER_JOIN_TOKEN="+token), append(c.workers, worker), append(c.secrets, token)
		require.NoError(t, worker.Launch())
	}
	for _, worker := range c.workers {
		require.NoError(t, worker.Await())
	}
}

// mountDisk makes a sparse one, which takes no room on the host's when it is filled by allocation alone.
func mountDisk(t *testing.T, dir string) {
	require.NoError(t, os.MkdirAll(dir, 0o755))
	output, err := exec.Command("sh", "-ec", `truncate -s 3G "$1.img"; mkfs.ext4 -qF -m0 -O ^has_journal "$1.img"; mount -o loop "$1.img" "$1"`, "sh", dir).CombinedOutput()
	require.NoError(t, err, string(output))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// holderOf returns the number of the server that holds a worker's control lane.
func (c *cluster) holderOf(t *testing.T, worker *node) int {
	if strings.HasPrefix(must(c.operator(0).GetWorker(t.Context(), worker.name))(t).Server, c.servers[0].address+":") {
		return 0
	}
	return 1
}

func (c *cluster) on(t *testing.T, worker *node) (sessionID string) {
	t.Helper()
	return must(c.backend(0).CreateSession(t.Context(), sdk.SessionRequest{Policy: "p", Pool: worker.name}))(t).ID
}

func sh(ctx context.Context, client *sdk.Client, sessionID, command string) (string, error) {
	result, err := client.Exec(ctx, sessionID, sdk.ExecRequest{Command: command})
	if err != nil {
		return "", err
	} else if result.ExitCode != 0 {
		return "", fmt.Errorf("`%s` exited with %d: %s", command, result.ExitCode, result.Stderr)
	}
	return result.Stdout, nil
}
