// Package blobs stores large values that are written once: in a directory, or in S3.
package blobs

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

// Store keeps blobs in groups. Groups and IDs are safe in a path.
type Store interface {
	// Put returns once the content is durable. After a failure, the caller removes the blob.
	Put(ctx context.Context, group, id string, content io.Reader) error
	// Open fails with fs.ErrNotExist if there is no such blob.
	Open(ctx context.Context, group, id string) (*Blob, error)
	// Remove and RemoveGroup succeed if there is nothing to remove.
	Remove(ctx context.Context, group, id string) error
	RemoveGroup(ctx context.Context, group string) error
}

// Blob is an open one.
type Blob struct {
	io.ReadCloser
	Size int64
}

// Dir is a Store in a directory.
type Dir string

func (d Dir) path(group, id string) string { return filepath.Join(string(d), group, id) }

// Put implements Store.
func (d Dir) Put(_ context.Context, group, id string, content io.Reader) error {
	if err := os.MkdirAll(d.path(group, ""), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(d.path(group, id), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := cmp.Or(stream.Copy(&eagerFile{file: file}, content), file.Sync(), file.Close()); err != nil {
		return err
	}
	dir, err := os.Open(d.path(group, ""))
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// eagerFile has the disk start on what has been written, which leaves little for the sync to wait for.
type eagerFile struct {
	file             *os.File
	written, started int64
}

func (f *eagerFile) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	if f.written += int64(n); f.written-f.started >= 2<<20 {
		_ = unix.SyncFileRange(int(f.file.Fd()), f.started, f.written-f.started, unix.SYNC_FILE_RANGE_WRITE)
		f.started = f.written
	}
	return n, err
}

// Open implements Store.
func (d Dir) Open(_ context.Context, group, id string) (*Blob, error) {
	file, err := os.Open(d.path(group, id))
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, cmp.Or(err, file.Close())
	}
	return &Blob{file, info.Size()}, nil
}

// Remove implements Store.
func (d Dir) Remove(_ context.Context, group, id string) error {
	return os.RemoveAll(d.path(group, id))
}

// RemoveGroup implements Store.
func (d Dir) RemoveGroup(ctx context.Context, group string) error { return d.Remove(ctx, group, "") }
