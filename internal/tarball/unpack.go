package tarball

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/replace"
)

// ErrInvalid marks an archive that is malformed, or that tries to leave its target.
var ErrInvalid = errors.New("invalid archive")

// maxEntries bounds the work and memory that one archive can ask for.
const maxEntries = 1_000_000

// Unpack extracts a tar archive into root and never touches anything outside
// it. Each file is replaced whole or not at all. Owners and the set-ID bits are
// not restored.
func Unpack(r io.Reader, root *os.Root) error {
	archive := tar.NewReader(r)
	// A directory gets its own mode last, since that mode may forbid writing to it.
	directories := map[string]attributes{}
	for count := 0; ; count++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return finishDirectories(root, directories)
		case errors.Is(err, tar.ErrHeader), errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("%w: not a whole, uncompressed tar: %w", ErrInvalid, err)
		case err != nil:
			return err
		case count == maxEntries:
			return fmt.Errorf("%w: more than %d entries", ErrInvalid, maxEntries)
		}
		name := filepath.Clean(header.Name)
		if name == "." || header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%w: %q is outside the target", ErrInvalid, header.Name)
		}
		if isSparse(header) {
			return fmt.Errorf("%w: %q is a sparse file, which could unpack to any size", ErrInvalid, header.Name)
		}
		if err := unpackEntry(root, name, header, archive); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir {
			directories[name] = attributes{permissions(header), header.ModTime}
		}
	}
}

func isSparse(header *tar.Header) bool {
	for key := range header.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return header.Typeflag == tar.TypeGNUSparse
}

type attributes struct {
	mode     fs.FileMode
	modified time.Time
}

func permissions(header *tar.Header) fs.FileMode { return fs.FileMode(header.Mode & 0o777) }

func unpackEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o755)
	case tar.TypeReg:
		if err := replace.File(root, name, permissions(header), content); err != nil {
			return err
		}
		return root.Chtimes(name, time.Time{}, header.ModTime)
	case tar.TypeSymlink:
		return replace.Entry(root, name, func(scratch string) error { return root.Symlink(header.Linkname, scratch) })
	case tar.TypeLink:
		if sameFile(root, header.Linkname, name) {
			return nil // renaming a link onto its twin does nothing, and would leave the scratch name
		}
		return replace.Entry(root, name, func(scratch string) error { return root.Link(header.Linkname, scratch) })
	default:
		return fmt.Errorf("%w: %q is not a file, directory or link", ErrInvalid, header.Name)
	}
}

func sameFile(root *os.Root, first, second string) bool {
	a, errFirst := root.Lstat(first)
	b, errSecond := root.Lstat(second)
	return errFirst == nil && errSecond == nil && os.SameFile(a, b)
}

func finishDirectories(root *os.Root, directories map[string]attributes) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(directories))) {
		// The name may be a link to a directory, whose mode is not the archive's to set.
		if info, err := root.Lstat(name); err != nil {
			return err
		} else if !info.IsDir() {
			continue
		}
		if err := root.Chtimes(name, time.Time{}, directories[name].modified); err != nil {
			return err
		}
		if err := root.Chmod(name, directories[name].mode); err != nil {
			return err
		}
	}
	return nil
}
