package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzLoad(f *testing.F) {
	for _, name := range []string{"server.yaml", "worker.yaml"} {
		saved, err := os.ReadFile("../../deploy/compose/" + name)
		require.NoError(f, err)
		f.Add(saved)
	}
	f.Add([]byte(`{gateway: {upstreams: {"a.test:443": {address: "127.0.0.1:1", tenants: [a]}}, grants: {a: [10.0.0.0/8]}}, images: {mirrors: [a=b]}}`))
	f.Add([]byte("operators: [{name: a, rules: [{claims: {a: b}, role: operator}]}]\nworker: &w {lease: 1s}\n---\n"))
	f.Fuzz(func(t *testing.T, saved []byte) {
		path := filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(path, saved, 0o600))
		if config, err := Load(path); err != nil {
			require.ErrorContains(t, err, path)
		} else {
			require.Positive(t, config.Worker.Lease)
		}
	})
}
