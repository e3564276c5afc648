// Package scratch gives a stream random access, through a file that no crash can leave behind.
package scratch

import (
	"cmp"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	// Past its first step, a file grows only while the disk has minFree to spare.
	step, minFree = 64 << 20, 1 << 30
)

// Dir is where the files take up their room.
type Dir string

// Keep returns a file with no name that holds all of content, open at its start.
func (d Dir) Keep(content io.Reader) (*os.File, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(string(d), "scratch-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		err = d.fill(file, content)
	}
	if _, errSeek := file.Seek(0, io.SeekStart); cmp.Or(err, errSeek) != nil {
		return nil, cmp.Or(err, errSeek, file.Close())
	}
	return file, nil
}

func (d Dir) fill(file *os.File, content io.Reader) error {
	for {
		var disk unix.Statfs_t
		next := &io.LimitedReader{R: content, N: step}
		if err := cmp.Or(stream.Copy(file, next), unix.Statfs(string(d), &disk)); err != nil || next.N > 0 {
			return err
		} else if int64(disk.Bavail)*disk.Bsize < minFree {
			return problem.New(sdk.CodeDiskFull, "the disk has no room to open it")
		}
	}
}
