//go:build !unix

package tarball

import "io/fs"

// sharedInode finds none here, so each name of a file is packed as a copy.
func sharedInode(fs.FileInfo) (_ inode, shared bool) { return inode{}, false }
