package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func load(t *testing.T, text string) (Config, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path)
}

func TestFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	const clean = "listen: 127.0.0.1:9\nworker:\n  lease: 30s\n"
	defaults, err := Load("")
	require.NoError(t, err)
	want := defaults
	want.Listen, want.Worker.Lease = "127.0.0.1:9", 30*time.Second
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16, "---\n" + clean,
		`{"listen":"127.0.0.1:9","worker":{"lease":"30s"}}`,
	} {
		got, err := load(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "# nothing yet\n", "worker:\n", "---\n"} {
		got, err := load(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, defaults, got, text)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, mentions := range map[string]string{
		"worker:\n  leese: 30s":                    "line 2.*leese",
		"worker:\n  lease: 60":                     "line 2.*60",
		"worker:\n  max_sessions: 0":               "max_sessions",
		"limits: {waiting_connections: 0}":         "at least 1",
		"limits: {proxies: [10.0.0.1]}":            "10.0.0.1.*no '/'",
		"listen: a\nlisten: b":                     "listen",
		"listen: a\n---\nlisten: b":                "more than one",
		"database: mysql://u:hunter2@h":            "postgres://",
		"database: postgres://u:hunter2@h\nodd: 1": "odd",
	} {
		_, err := load(t, text)
		require.Error(t, err, text)
		assert.Regexp(t, "config.yaml: .*"+mentions, err.Error())
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheEnvironmentOverridesTheFile(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(secret, []byte("\ufeff#not: {yaml\r\n"), 0o600))
	for name, value := range map[string]string{
		"WORKER_LEASE": "5s", "S3_SECRET_ACCESS_KEY_FILE": secret, "TRUST": "a.pem, b.pem", "LOG_LEVEL": "debug", "LISTEN": "",
		"GATEWAY_UPSTREAMS": `{"b.test:443": "127.0.0.1:2"}`, "PORT": "tcp://10.0.0.1:7700", "LIMITS_PROXIES": "10.0.0.0/8, fd00::/8",
	} {
		t.Setenv("BULKHEAD_"+name, value)
	}
	got, err := load(t, "listen: 127.0.0.1:9\nworker: {lease: 30s, max_sessions: 3}\ngateway: {upstreams: {'a.test:443': '127.0.0.1:1'}}")
	require.NoError(t, err)
	assert.Equal(t,
		[]any{"127.0.0.1:9", 5 * time.Second, int64(3), "#not: {yaml", []string{"a.pem", "b.pem"}, slog.LevelDebug, map[string]Upstream{"b.test:443": {Address: "127.0.0.1:2"}}},
		[]any{got.Listen, got.Worker.Lease, got.Worker.MaxSessions, got.S3.SecretAccessKey, got.Trust, got.Log.Level, got.Gateway.Upstreams})
	assert.Equal(t, "[10.0.0.0/8 fd00::/8]", fmt.Sprint(got.Limits.Proxies))
	assert.ErrorContains(t, got.Gateway.RequireNamedTenants(), "must name its tenants")
}

func TestMistakesInTheEnvironmentAreNamedWithoutTheirSecret(t *testing.T) {
	for variable, mentions := range map[string]string{
		"WORKER_LEASE=soon": "BULKHEAD_WORKER_LEASE", "WORKER_LEASE=1s": "at least 2s", "DATABASE_FILE=/absent": "BULKHEAD_DATABASE_FILE", "MASTER_KEY_FILE=/dev/null": "is empty",
		"REDIS_FILE=/dev/zero": "over the limit of 16 MiB",
		"MASTER_KEY=hunter2":   "32 bytes in base64", "DATABASE=mysql://a:hunter2@b": "postgres://", "PEERS_LISTEN=:7701": "master_key", "TLS_KEY=k": "go together",
		"WORKER_SERVER_URL=https://a.test,http://10.0.0.1": "must be https", "WORKER_SERVER_URL=https://a:hunter2@a.test": "must be a URL",
	} {
		t.Run(mentions, func(t *testing.T) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv("BULKHEAD_"+name, value)
			_, err := Load("")
			require.ErrorContains(t, err, mentions)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	var walk func(reflect.Type, string)
	walk = func(section reflect.Type, prefix string) {
		for field := range section.Fields() {
			if key := prefix + field.Tag.Get("yaml"); field.Type.Kind() == reflect.Struct {
				walk(field.Type, key+".")
			} else {
				assert.True(t, bytes.Contains(manual, []byte("`"+key+"`")), key)
			}
		}
	}
	walk(reflect.TypeFor[Config](), "")
}
