package registry

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// What policy reads as the registry must be the host that is then asked, at the path that it read.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a", "r.test:5000/a/b:1", "R.test/a/../b", "./a", "r.test/a@sha256:" + strings.Repeat("0", 64), "a.test@b.test/c", "a.test#.b.test/c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		reference, err := Parse(text)
		if err != nil {
			return
		}
		require.Equal(t, reference.Repository, path.Clean(reference.Repository))
		asked, err := url.Parse("https://" + reference.Repository + "/manifests/" + reference.Version)
		require.NoError(t, err)
		require.Equal(t, Host(reference.Repository), asked.Host)
		require.Empty(t, asked.RawQuery+asked.Fragment)
	})
}
