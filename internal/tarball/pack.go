// Package tarball packs and unpacks directory trees, keeping modes, times and
// links. Unpacking treats the archive as hostile.
package tarball

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Pack writes the contents of dir as a tar archive. Links are stored, not
// followed. Sockets, pipes and devices hold no data and are left out.
func Pack(w io.Writer, dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	packer := packer{archive: tar.NewWriter(w), linked: map[inode]string{}}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return packer.add(path, name)
	})
	if err != nil {
		return err
	}
	return packer.archive.Close()
}

type inode struct{ device, number uint64 }

type packer struct {
	archive *tar.Writer
	// linked holds the first name of each file that has several.
	linked map[inode]string
}

func (p packer) add(path, name string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	default:
		return p.addFile(path, info, header)
	}
	return p.archive.WriteHeader(header)
}

func (p packer) addFile(path string, info fs.FileInfo, header *tar.Header) error {
	if id, shared := sharedInode(info); shared {
		if first, seen := p.linked[id]; seen {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			return p.archive.WriteHeader(header)
		}
		p.linked[id] = header.Name
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.archive, file, header.Size)
	return err
}
