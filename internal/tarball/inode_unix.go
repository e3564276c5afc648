//go:build unix

package tarball

import (
	"io/fs"
	"syscall"
)

// sharedInode identifies a file that has several names.
func sharedInode(info fs.FileInfo) (_ inode, shared bool) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return inode{}, false
	}
	return inode{uint64(stat.Dev), stat.Ino}, stat.Nlink > 1 //nolint:unconvert // Dev is narrower on macOS
}
