package deploy

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/internal/config"
	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

var (
	chart       = inRepository("deploy/helm/bulkhead")
	leastValues = []string{"--values", "testdata/least.yaml"}
	mostValues  = slices.Concat(leastValues, []string{"--values", "testdata/most.yaml", "--set-file", "monitoring.rules=" + alertsPath})
)

// object has the fields of a manifest that the tests read.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Groups   []struct{ Rules []rule }
		Template struct{ Spec pod }
	}
}

type pod struct {
	Token      *bool             `yaml:"automountServiceAccountToken"`
	Grace      int               `yaml:"terminationGracePeriodSeconds"`
	Nodes      map[string]string `yaml:"nodeSelector"`
	Containers []struct {
		Env []struct {
			Name, Value string
			From        struct {
				Field struct {
					FieldPath string `yaml:"fieldPath"`
				} `yaml:"fieldRef"`
				Secret struct{ Name, Key string } `yaml:"secretKeyRef"`
			} `yaml:"valueFrom"`
		}
		Mounts []struct {
			Name string
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    map[string]any
	}
}

// manifests are keyed by kind and name.
type manifests map[string]object

func helmTemplate(values ...string) (string, error) {
	return try(append([]string{tool("helm"), "template", "bulkhead", chart, "--namespace", "agents"}, values...)...)
}

func render(t *testing.T, values ...string) manifests {
	t.Helper()
	printed, err := helmTemplate(values...)
	require.NoError(t, err)
	all := manifests{}
	for decoder := yaml.NewDecoder(strings.NewReader(printed)); ; {
		var o object
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return all
		} else if require.NoError(t, err); o.Kind != "" {
			all[o.Kind+"/"+o.Metadata.Name] = o
		}
	}
}

// load reads a workload's configuration as its process would.
func (m manifests) load(t *testing.T, workload string) (pod, config.Config) {
	t.Helper()
	require.Contains(t, m, workload)
	p, root := m[workload].Spec.Template.Spec, t.TempDir()
	given := map[string]string{
		"status.podIP": "fd00::7", "spec.nodeName": "node-1", "bulkhead-join-default/token": "default token", "red/token": "red token",
		"bulkhead-server/database": "postgres://database.test/bulkhead", "bulkhead-server/master-key": testbed.NewMasterKey(), "bulkhead-server/redis": "rediss://redis.test",
		"bulkhead-server/s3-access-key-id": "id", "bulkhead-server/s3-secret-access-key": "key", "bulkhead-server/operators": "- {name: staff, url: https://login.test, audience: bulkhead}",
	}
	env := map[string]string{}
	for _, variable := range p.Containers[0].Env {
		value := variable.Value + given[variable.From.Field.FieldPath] + given[variable.From.Secret.Name+"/"+variable.From.Secret.Key]
		for earlier, expansion := range env {
			value = strings.ReplaceAll(value, "$("+earlier+")", expansion)
		}
		env[variable.Name] = value
		t.Setenv(variable.Name, value)
	}
	var mounted []string
	for _, mount := range p.Containers[0].Mounts {
		mounted = append(mounted, mount.Path)
		for _, volume := range p.Volumes {
			for name, content := range m["ConfigMap/"+volume.ConfigMap.Name].Data {
				if volume.Name == mount.Name {
					write(t, filepath.Join(root, mount.Path, name), content)
				}
			}
		}
	}
	loaded, err := config.Load(filepath.Join(root, env["BULKHEAD_CONFIG"]))
	require.NoError(t, err)
	assert.Contains(t, mounted, loaded.DataDir)
	for _, file := range append([]string{loaded.TLS.Cert, loaded.TLS.Key}, loaded.Trust...) {
		assert.True(t, file == "" || slices.Contains(mounted, filepath.Dir(file)), "nothing is mounted for %s", file)
	}
	assert.Equal(t, new(false), p.Token)
	return p, loaded
}

func TestChartConfiguration(t *testing.T) {
	least, most := render(t, leastValues...), render(t, mostValues...)
	t.Run("a server by default", func(t *testing.T) {
		_, c := least.load(t, "Deployment/bulkhead-server")
		address, err := c.Peers.Address("7701")
		require.NoError(t, err)
		assert.Equal(t, []string{"[fd00::7]:7701", "https://bulkhead.test", "rediss://redis.test", "id", "key"}, []string{address, c.PublicURL, c.Redis, c.S3.AccessKeyID, c.S3.SecretAccessKey})
		assert.Len(t, c.Operators, 1)
		assert.Empty(t, c.TLS.Cert)
	})
	t.Run("a server with TLS", func(t *testing.T) {
		p, c := most.load(t, "Deployment/bulkhead-server")
		assert.NotEmpty(t, c.TLS.Cert)
		assert.Equal(t, []time.Duration{45 * time.Second, 90 * time.Second, 15 * time.Minute}, []time.Duration{c.ShutdownTimeout, c.Worker.Lease, c.UsagePeriod})
		assert.Greater(t, p.Grace, 45+10, "the pause and the shutdown must fit")
	})
	t.Run("a worker by default", func(t *testing.T) {
		p, c := least.load(t, "DaemonSet/bulkhead-worker-default")
		assert.Equal(t, []string{"default.node-1", "default token", "https://bulkhead.test"}, []string{c.Worker.Name, c.Worker.JoinToken, c.Worker.ServerURL})
		assert.Equal(t, map[string]string{"bulkhead/pool": "default"}, p.Nodes)
		assert.Greater(t, time.Duration(p.Grace)*time.Second, c.Worker.DrainTimeout+2*time.Minute)
	})
	t.Run("a pool overrides the defaults, and has none of the server's secrets", func(t *testing.T) {
		p, c := most.load(t, "DaemonSet/bulkhead-worker-red-team")
		assert.Equal(t, config.Worker{
			Name: "red-team.node-1", JoinToken: "red token", ServerURL: "https://bulkhead.most.svc", Lease: time.Minute, MaxSessions: 200, WarmSandboxes: 16, MemoryOvercommit: 0.9,
		}, c.Worker)
		assert.Equal(t, "/var/lib/bulkhead/agents/bulkhead/red-team", c.DataDir)
		assert.Equal(t, map[string]string{"isolated": "true"}, p.Nodes)
		assert.Len(t, c.Gateway.OwnAddresses, 1)
		for _, variable := range p.Containers[0].Env {
			assert.Contains(t, []string{"", "red"}, variable.From.Secret.Name)
		}
		for _, volume := range p.Volumes {
			assert.Nil(t, volume.Secret)
		}
	})
	t.Run("the alerts", func(t *testing.T) {
		var rendered []rule
		for _, group := range most["PrometheusRule/bulkhead"].Spec.Groups {
			rendered = append(rendered, group.Rules...)
		}
		assert.Equal(t, alerts(t), rendered)
	})
}

func TestChartValues(t *testing.T) {
	t.Parallel()
	for _, values := range [][]string{leastValues, mostValues} {
		run(t, append([]string{tool("helm"), "lint", "--strict", chart}, values...)...)
	}
	for mistake, complaint := range map[string]string{
		"publicURL=http://bulkhead.test":           "publicURL",
		"image.tag=":                               "image",
		"server.config.s3.url=":                    "s3",
		"server.config.master_key=secret":          "master_key",
		"server.config.s3.secret_access_key=key":   "secret_access_key",
		"config.database=postgres://database.test": "database",
		"pools.default.nodeselector.a=b":           "nodeselector",
		"pools.Red_Team.drainSeconds=1":            "Red_Team",
	} {
		_, err := helmTemplate(slices.Concat(leastValues, []string{"--set", mistake})...)
		assert.ErrorContains(t, err, complaint, mistake)
	}
	workersOnly := render(t, "--set", "image.repository=bulkhead,image.tag=test,publicURL=https://bulkhead.test,server.enabled=false,pools.default=null,pools.edge.drainSeconds=5")
	assert.Contains(t, workersOnly, "DaemonSet/bulkhead-worker-edge")
	assert.Len(t, workersOnly, 3, "an account, a ConfigMap and the DaemonSet")
}
