package oci

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
)

// FuzzArchive gives each document the name of its digest, which random bytes would never find.
func FuzzArchive(f *testing.F) {
	const layer = "a layer"
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"config":{"User":"a","Env":["A=b"]},"rootfs":{"diff_ids":[%q]}}`, runtime.GOARCH, digest.FromString(layer))
	manifest := fmt.Sprintf(`{"config":{"digest":"CONFIG","size":%d},"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":%q,"size":7}]}`,
		len(config), digest.FromString(layer))
	f.Add("index.json", `{"manifests":[{"digest":"MANIFEST"}]}`, manifest, config)
	f.Add("manifest.json", `[{"Config":"config","Layers":["layer"]}]`, "", config)
	f.Fuzz(func(t *testing.T, name, index, manifest, config string) {
		manifest = strings.ReplaceAll(manifest, "CONFIG", digest.FromString(config).String())
		files := map[string]string{name: strings.ReplaceAll(index, "MANIFEST", digest.FromString(manifest).String()), "config": config, "layer": layer}
		for _, blob := range []string{layer, config, manifest} {
			files[blobName(digest.FromString(blob).String())] = blob
		}
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for name, content := range files {
			if archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}) == nil {
				_, _ = archive.Write([]byte(content))
			}
		}
		_ = archive.Close()
		path := filepath.Join(t.TempDir(), "image.tar")
		require.NoError(t, os.WriteFile(path, packed.Bytes(), 0o600))
		file, err := os.Open(path)
		require.NoError(t, err)
		defer file.Close()
		image, err := ReadArchive(file)
		if strings.Contains(t.Name(), "seed#") {
			require.NoError(t, err)
		} else if err != nil {
			return
		}
		// Digests become names on a worker's disk.
		require.LessOrEqual(t, len(image.Layers), MaxLayers)
		for _, layer := range image.Layers {
			require.Regexp(t, `^sha256:[0-9a-f]{64}$`, layer.Digest)
		}
		_ = image.Verify()
	})
}
