package checkpoint

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

func message(tag protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, tag, protowire.BytesType), slices.Concat(fields...))
}

func number(tag protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, tag, protowire.VarintType), uint64(value))
}

// sample is a checkpoint in which a file of that name holds "hello".
func sample(t testing.TB, name string) (manifest, trees, tables []byte) {
	var tree bytes.Buffer
	archive := tar.NewWriter(&tree)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: 32}))
	require.NoError(t, binary.Write(archive, binary.LittleEndian, []int64{5, 0, 5, 0}))
	require.NoError(t, archive.Close())
	tables = append(make([]byte, 8), message(tableRange, number(rangeEnd, 5), number(rangeStored, 1))...)
	id := message(entryID, message(idPath, []byte("/")))
	return slices.Concat(number(manifestVersion, 1),
		message(manifestTree, id, number(entryEnd, tree.Len())), message(manifestMemory, id, number(entryEnd, len(tables)))), tree.Bytes(), tables
}

func layerOf(t testing.TB, manifest, trees, tables []byte) (*tar.Reader, error) {
	dir := t.TempDir()
	for name, content := range map[string][]byte{manifestFile: manifest, treesFile: trees, tablesFile: tables, pagesFile: []byte("hello")} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	disk, err := Open(dir)
	require.NoError(t, err)
	defer disk.Close()
	var layer bytes.Buffer
	err = disk.WriteLayer(&layer, 1<<20)
	return tar.NewReader(&layer), err
}

func TestAFileIsPutTogetherFromPages(t *testing.T) {
	manifest, trees, tables := sample(t, "./a")
	layer, err := layerOf(t, manifest, trees, tables)
	require.NoError(t, err)
	_, errHeader := layer.Next()
	content, err := io.ReadAll(layer)
	require.Equal(t, []any{nil, nil, "hello"}, []any{errHeader, err, string(content)})
}

// gVisor writes a checkpoint, from inside the trust boundary.
func FuzzDisk(f *testing.F) {
	for _, name := range []string{"./a", "../../a", "/a/../../b"} {
		manifest, trees, tables := sample(f, name)
		f.Add(manifest, trees, tables)
	}
	f.Fuzz(func(t *testing.T, manifest, trees, tables []byte) {
		layer, err := layerOf(t, manifest, trees, tables)
		for header := new(tar.Header); err == nil; {
			if header, err = layer.Next(); err == nil {
				require.True(t, filepath.IsLocal(header.Name), header.Name)
			}
		}
	})
}
