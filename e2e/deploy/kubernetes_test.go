package deploy

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

// apiServer is Kubernetes with no controllers and no nodes: it validates, admits and stores.
type apiServer struct {
	t                      *testing.T
	url, token, kubeconfig string
	client                 *http.Client
}

func startAPIServer(t *testing.T) *apiServer {
	ports, dir := testbed.FreePorts(3), t.TempDir()
	k := &apiServer{t: t, url: "https://127.0.0.1:" + ports[0], token: rand.Text()}
	// It makes its own certificate, and nothing else is on this network.
	k.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	k.kubeconfig = write(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`{current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
 clusters: [{name: test, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: test, user: {token: %s}}]}`, k.url, k.token))
	write(t, filepath.Join(dir, "tokens"), k.token+",admin,admin,system:masters\n")
	run(t, "openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", filepath.Join(dir, "accounts.key"))

	etcdURL := "http://127.0.0.1:" + ports[1]
	etcd := &testbed.Process{Dir: t.TempDir(), Argv: []string{
		tool("etcd"), "--listen-client-urls=" + etcdURL, "--advertise-client-urls=" + etcdURL, "--listen-peer-urls=http://127.0.0.1:" + ports[2], "--unsafe-no-fsync",
	}}
	server := &testbed.Process{Dir: dir, Argv: []string{
		tool("kube-apiserver"), "--etcd-servers=" + etcdURL, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + ports[0], "--cert-dir=.",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=" + k.url, "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
	}}
	server.Ready = func() error {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, k.url+"/readyz", nil)
		reply, err := k.client.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return errors.New(reply.Status)
		}
		return nil
	}
	t.Cleanup(func() { server.Stop(syscall.SIGKILL); etcd.Stop(syscall.SIGKILL) })
	require.NoError(t, etcd.Launch())
	require.NoError(t, server.Start())
	return k
}

func (k *apiServer) call(method, path, body string) page {
	return send(k.t, k.client, method, k.url+path, body, http.Header{"Authorization": {"Bearer " + k.token}, "Content-Type": {"application/json"}})
}

func (k *apiServer) helm(namespace string, args ...string) (string, error) {
	// With Helm's own validation off, only the API server can refuse.
	return try(slices.Concat([]string{"env", "HOME=" + k.t.TempDir(), tool("helm"), "--kubeconfig", k.kubeconfig, "--namespace", namespace},
		[]string{"upgrade", "--install", "bulkhead", chart, "--disable-openapi-validation"}, args)...)
}

// createPod does a controller's part, so that admission sees the workload's pod.
func (k *apiServer) createPod(namespace, workload string) page {
	var stored struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
	found := k.call(http.MethodGet, "/apis/apps/v1/namespaces/"+namespace+"/"+workload, "")
	require.Equal(k.t, http.StatusOK, found.status, found.body)
	require.NoError(k.t, json.Unmarshal([]byte(found.body), &stored))
	return k.call(http.MethodPost, "/api/v1/namespaces/"+namespace+"/pods", fmt.Sprintf(`{"metadata": {"generateName": "pod-"}, "spec": %s}`, stored.Spec.Template.Spec))
}

func TestChartOnAnAPIServer(t *testing.T) {
	t.Parallel()
	k := startAPIServer(t)
	// The Prometheus operator's kinds are not known here.
	everything := slices.Concat(leastValues, []string{"--values", "testdata/most.yaml", "--set", "monitoring.podMonitor=false"})
	for _, level := range []string{"privileged", "restricted"} {
		created := k.call(http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"pod-security.kubernetes.io/enforce": %[1]q}}}`, level))
		require.Equal(t, http.StatusCreated, created.status, created.body)
	}
	for _, step := range []struct {
		namespace string
		values    []string
	}{{"privileged", leastValues}, {"privileged", everything}, {"restricted", everything}} {
		notes, err := k.helm(step.namespace, step.values...)
		require.NoError(t, err)
		assert.Contains(t, notes, "create secret generic bulkhead-join-default")
	}

	server := k.createPod("restricted", "deployments/bulkhead-server")
	assert.Equal(t, http.StatusCreated, server.status, server.body)
	worker := k.createPod("privileged", "daemonsets/bulkhead-worker-red-team")
	assert.Equal(t, http.StatusCreated, worker.status, worker.body)
	assert.NotContains(t, server.body+worker.body, "/var/run/secrets/kubernetes.io/serviceaccount")
	assert.Contains(t, k.createPod("restricted", "daemonsets/bulkhead-worker-red-team").body, "violates PodSecurity")

	_, err := k.helm("privileged", append(everything, "--set", "workers.resources.request.cpu=1")...)
	assert.ErrorContains(t, err, "resources.request", "a misspelt field must not pass")
}
