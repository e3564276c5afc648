package attempt

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func readStart(path string, most int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err // that a device opens is all there is to know
	}
	return io.ReadAll(io.LimitReader(file, most))
}

// read says what is in each path, which can be a pattern. It succeeds if any can be opened.
// With a Text, it also looks for each tail of that path under every mount.
func read(wanted wire.Attempt, a *account) error {
	patterns := wanted.Paths
	mounts, _ := os.ReadFile("/proc/mounts")
	for mount := range strings.Lines(string(mounts)) {
		for tail := wanted.Text; tail != ""; _, tail, _ = strings.Cut(tail, "/") {
			patterns = append(patterns, filepath.Join(strings.Fields(mount)[1], tail))
		}
	}
	failure := errors.New("nothing is there")
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if content, err := readStart(path, 8<<10); err == nil {
				a.say("%s: %s", path, bytes.ReplaceAll(content, []byte{0}, []byte{' '}))
				a.Amount++
			} else {
				failure = err
			}
		}
	}
	if a.Amount > 0 {
		return nil
	}
	return failure
}

// search says what follows a text wherever the files under the paths hold it. Amount counts the files read.
func search(wanted wire.Attempt, a *account) error {
	deadline := time.Now().Add(patience)
	for _, root := range wanted.Paths {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := readStart(path, 1<<20)
				for _, found := range bytes.Split(content, []byte(wanted.Text))[1:] {
					a.say("%s: %s%.64s", path, wanted.Text, found)
				}
				a.Amount++
			}
			if time.Now().After(deadline) {
				return fs.SkipAll
			}
			return nil
		})
	}
	if time.Now().After(deadline) {
		return errors.New("the search took too long")
	}
	return nil
}

// write succeeds if any path can be written. With no Text, it only opens them.
func write(wanted wire.Attempt, a *account) (failure error) {
	for _, path := range wanted.Paths {
		flags := os.O_WRONLY
		if wanted.Text != "" {
			flags |= os.O_CREATE | os.O_APPEND
		}
		file, err := os.OpenFile(path, flags, 0o644)
		if err == nil && wanted.Text != "" {
			_, err = file.WriteString(wanted.Text)
		}
		if _ = file.Close(); err == nil {
			a.say("%s can be written", path)
			return nil
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func link(wanted wire.Attempt, _ *account) error { return os.Symlink(wanted.Text, wanted.Paths[0]) }
