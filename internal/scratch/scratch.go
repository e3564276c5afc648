// Package scratch gives a stream random access, through a file that no crash can leave behind.
package scratch

import (
	"cmp"
	"io"
	"os"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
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
		err = stream.Copy(file, content)
	}
	if _, errSeek := file.Seek(0, io.SeekStart); cmp.Or(err, errSeek) != nil {
		return nil, cmp.Or(err, errSeek, file.Close())
	}
	return file, nil
}
