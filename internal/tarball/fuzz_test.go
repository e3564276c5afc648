package tarball

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzUnpack(f *testing.F) {
	f.Add("link", "..", byte(tar.TypeSymlink), "link/outside", "", byte(tar.TypeReg))
	f.Add("link", "../outside", byte(tar.TypeLink), "link", "", byte(tar.TypeReg))
	f.Add("a/", "", byte(tar.TypeDir), "a/../../outside", "", byte(tar.TypeReg))
	f.Add("link", "../outside", byte(tar.TypeSymlink), "link", "", byte(tar.TypeDir))
	f.Fuzz(func(t *testing.T, first, firstLink string, firstType byte, second, secondLink string, secondType byte) {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		_ = archive.WriteHeader(&tar.Header{Name: first, Linkname: firstLink, Typeflag: firstType, Mode: 0o777})
		_ = archive.WriteHeader(&tar.Header{Name: second, Linkname: secondLink, Typeflag: secondType, Mode: 0o777})
		_ = archive.Close()
		dir := t.TempDir()
		outside := filepath.Join(dir, "outside")
		require.NoError(t, os.WriteFile(outside, []byte("kept"), 0o600))
		require.NoError(t, os.Mkdir(filepath.Join(dir, "target"), 0o700))
		root, err := os.OpenRoot(filepath.Join(dir, "target"))
		require.NoError(t, err)
		defer root.Close()

		_ = Unpack(&packed, root)
		beside, _ := os.ReadDir(dir)
		require.Len(t, beside, 2)
		info, err := os.Lstat(outside)
		require.NoError(t, err)
		require.Equal(t, []any{int64(4), os.FileMode(0o600)}, []any{info.Size(), info.Mode()})
	})
}
