package guest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/replace"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func readFile(w *wire.Response, r fileRequest) error {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(r.path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := requireRegular(r.path, info); err != nil {
		return err
	}
	return stream.Copy(w, file)
}

func requireRegular(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "path: %q is a directory; use the archive route", path)
	}
	if !info.Mode().IsRegular() {
		return wire.Errorf(wire.CodeInvalid, "path: %q is not a regular file", path)
	}
	return nil
}

// writeFile writes through a link and keeps an existing file's mode and owner,
// as a shell's redirection does.
func writeFile(w *wire.Response, r fileRequest) error {
	path, mode := r.path, fs.FileMode(0o644)
	old, err := os.Stat(path)
	if err == nil {
		if err := requireRegular(path, old); err != nil {
			return err
		}
		if err := unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS); err != nil {
			return &fs.PathError{Op: "write", Path: path, Err: err}
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
		mode = old.Mode().Perm()
	}
	if given, err := strconv.ParseUint(r.query.Get("mode"), 8, 9); err == nil {
		mode = fs.FileMode(given)
	}
	parent, err := openDirectory(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := replace.File(parent, filepath.Base(path), mode, r.Body); err != nil {
		return err
	}
	if old != nil {
		owner := old.Sys().(*syscall.Stat_t)
		_ = os.Lchown(path, int(owner.Uid), int(owner.Gid)) // only root can give a file away
	}
	if err := writeMetadata(path, r.query); err != nil {
		return err
	}
	return sendInfo(w, path)
}

// openDirectory opens a directory, making it first if need be.
func openDirectory(path string) (*os.Root, error) {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(path)
}

func removeFile(w *wire.Response, r fileRequest) error {
	err := os.Remove(r.path)
	if errors.Is(err, unix.ENOTEMPTY) && r.query.Has("recursive") {
		err = os.RemoveAll(r.path)
	}
	if err != nil {
		return err
	}
	return done(w)
}

func moveFile(w *wire.Response, r fileRequest) error {
	destination := r.resolve(r.query.Get("to"))
	if _, err := os.Lstat(r.path); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(destination), 0o755); err != nil {
		return err
	}
	if err := os.Rename(r.path, destination); errors.Is(err, unix.EXDEV) {
		return wire.Errorf(wire.CodeInvalid, "%q and %q are on different file systems; copy instead", r.path, destination)
	} else if err != nil {
		return err
	}
	return sendInfo(w, destination)
}
