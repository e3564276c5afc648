// Package replace puts a file in place in one step, inside an os.Root, so that
// a failure midway leaves the old one intact.
package replace

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

const scratchPrefix = ".bulkhead-partial-"

// IsScratch reports whether path names a replacement that is still being made.
func IsScratch(path string) bool { return strings.HasPrefix(filepath.Base(path), scratchPrefix) }

// Entry has create make an entry beside name, then moves it over name. A link
// at name is itself replaced, never followed.
func Entry(root *os.Root, name string, create func(scratch string) error) error {
	scratch := filepath.Join(filepath.Dir(name), scratchPrefix+rand.Text())
	err := create(scratch)
	if err == nil {
		err = root.Rename(scratch, name)
	}
	if err == nil {
		return nil
	}
	_ = root.Remove(scratch)
	// The scratch name means nothing to whoever reads the error.
	if failed, ok := errors.AsType[*fs.PathError](err); ok && IsScratch(failed.Path) {
		err = failed.Err
	} else if failed, ok := errors.AsType[*os.LinkError](err); ok {
		err = failed.Err
	}
	return &fs.PathError{Op: "write", Path: filepath.Join(root.Name(), name), Err: err}
}

// File replaces name with a file that holds content and has exactly that mode.
func File(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	return Entry(root, name, func(scratch string) error {
		file, err := root.OpenFile(scratch, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := stream.Copy(file, stream.Filling{Reader: content}); err != nil {
			return err
		}
		if err := file.Chmod(mode); err != nil {
			return err
		}
		return file.Close()
	})
}
