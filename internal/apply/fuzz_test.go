package apply

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzLoad(f *testing.F) {
	names := []string{"accounts.yaml", "quotas.yaml", "webhooks.yaml", "ceiling.yaml"}
	for i, name := range names {
		saved, err := os.ReadFile("../../examples/tenant/" + name)
		require.NoError(f, err)
		f.Add(uint8(i), saved)
	}
	f.Fuzz(func(t *testing.T, which uint8, saved []byte) {
		dir, name := t.TempDir(), names[int(which)%len(names)]
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), saved, 0o600))
		if _, err := Load(dir); err != nil {
			require.ErrorContains(t, err, name)
		}
	})
}
