// Package checkpoint moves gVisor's checkpoints as streams, and reads the files in one
// without running anything. A checkpoint was written from inside the trust boundary, so
// it is hostile input.
package checkpoint

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

const bufferSize = 256 << 10

// Pack writes the regular files under dir as tar. Pages come last, so that a listing need not read them.
func Pack(w io.Writer, dir string) error {
	var names []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			names = append(names, name)
		}
		return err
	})
	if i := slices.Index(names, pagesFile); i >= 0 {
		names = append(slices.Delete(names, i, i+1), pagesFile)
	}
	archive := tar.NewWriter(w)
	for i := 0; i < len(names) && err == nil; i++ {
		err = packFile(archive, dir, names[i])
	}
	return cmp.Or(err, archive.Close())
}

func packFile(archive *tar.Writer, dir, name string) error {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	} else if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o600}); err != nil {
		return err
	}
	return stream.Copy(archive, io.LimitReader(file, info.Size()))
}

// Unpack reverses Pack into a new directory, and reads r to its end, where a checksum may fail.
func Unpack(r io.Reader, dir string) error {
	r = bufio.NewReaderSize(r, bufferSize)
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a break
			return stream.Copy(io.Discard, r)
		} else if err != nil {
			return err
		} else if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) || header.PAXRecords["GNU.sparse.major"] != "" {
			return fmt.Errorf("%.100q does not belong in a checkpoint", header.Name)
		}
		path := filepath.Join(dir, header.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		} else if err := cmp.Or(stream.Copy(file, archive), file.Close()); err != nil {
			return err
		}
	}
}
