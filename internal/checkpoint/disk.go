package checkpoint

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/bulkhead-sandbox/bulkhead/internal/scratch"
)

const (
	maxManifest = 1 << 20
	// maxTable bounds a page table, and a file's list of pieces.
	maxTable     = 64 << 20
	maxWhiteouts = 1 << 16
	xattrPrefix  = "SCHILY.xattr."
)

// Disk is what a sandbox has changed of its image.
type Disk struct{ files map[string]*os.File }

// Open reads a checkpoint's directory.
func Open(dir string) (_ *Disk, err error) {
	d := &Disk{map[string]*os.File{}}
	for _, name := range []string{manifestFile, treesFile, tablesFile, pagesFile} {
		if d.files[name], err = os.Open(filepath.Join(dir, name)); err != nil {
			return nil, cmp.Or(err, d.Close())
		}
	}
	return d, nil
}

// Read takes what Pack wrote. Without content, files can only be listed.
func Read(packed io.Reader, room scratch.Dir, content bool) (*Disk, error) {
	d := &Disk{map[string]*os.File{}}
	for archive := tar.NewReader(packed); ; {
		header, err := archive.Next()
		if err == io.EOF || (err == nil && header.Name == pagesFile && !content) { //nolint:errorlint // a wrapped one is a break
			return d, nil
		} else if err == nil && d.files[header.Name] == nil && len(header.PAXRecords) <= 1 {
			switch header.Name {
			case manifestFile, treesFile, tablesFile, pagesFile:
				d.files[header.Name], err = room.Keep(archive)
			}
		}
		if err != nil {
			return nil, cmp.Or(err, d.Close())
		}
	}
}

// Close never fails, as nothing was written.
func (d *Disk) Close() error {
	for _, file := range d.files {
		_ = file.Close()
	}
	return nil
}

func (d *Disk) section(name string, start, end int64) *io.SectionReader {
	return io.NewSectionReader(d.files[name], start, max(end-start, 0))
}

// Change is one path that differs from the image. Its Name, and a hard link's Linkname, are absolute.
type Change struct {
	tar.Header
	Deleted bool
	// Replaced is set for a directory that hides the image's.
	Replaced bool

	disk   *Disk
	mount  *mount
	pieces []extent
}

// Walk visits every change. A directory comes before what is in it, and a file before the hard links to it.
func (d *Disk) Walk(visit func(*Change) error) error {
	manifest, errRead := io.ReadAll(d.section(manifestFile, 0, maxManifest))
	mounts, err := parseManifest(manifest)
	for i := 0; i < len(mounts) && err == nil; i++ {
		err = d.walk(mounts[i], visit)
	}
	return cmp.Or(errRead, err)
}

func (d *Disk) walk(m *mount, visit func(*Change) error) error {
	// A deletion is a device numbered 0:0, or a hard link to one.
	whiteouts := map[string]bool{}
	for tree := tar.NewReader(bufio.NewReaderSize(d.section(treesFile, m.treeStart, m.treeEnd), bufferSize)); ; {
		header, err := tree.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		c := &Change{Header: *header, disk: d, mount: m, Replaced: header.PAXRecords[xattrPrefix+"trusted.overlay.opaque"] == "y"}
		switch c.Name = path.Join("/", m.path, path.Join("/", header.Name)); header.Typeflag {
		case tar.TypeChar:
			if c.Deleted = header.Devmajor == 0 && header.Devminor == 0; c.Deleted && len(whiteouts) < maxWhiteouts {
				whiteouts[c.Name] = true
			}
		case tar.TypeLink:
			c.Linkname = path.Join("/", m.path, path.Join("/", header.Linkname))
			c.Deleted = whiteouts[c.Linkname]
		case tar.TypeReg:
			err = c.readPieces(tree)
		}
		if err == nil && c.Name != "/" {
			err = visit(c)
		}
		if err != nil {
			return err
		}
	}
}

// readPieces reads what stands for a file's content: its size, and where each of its ranges lies in memory.
func (c *Change) readPieces(listed io.Reader) error {
	const word, piece = 8, 24
	if c.Size > maxTable || c.Size%piece != word {
		return ErrMalformed
	}
	words, err := io.ReadAll(listed)
	if err != nil {
		return err
	}
	at := func(offset int) int64 { return int64(binary.LittleEndian.Uint64(words[offset:])) }
	var last int64
	for offset := word; offset < len(words); offset += piece {
		e := extent{at(offset), at(offset + word), at(offset + 2*word)}
		if e.start < last || e.end <= e.start || e.at < 0 || e.at > 1<<60 {
			return ErrMalformed
		}
		c.pieces, last = append(c.pieces, e), e.end
	}
	if c.Size = at(0); c.Size < 0 {
		return ErrMalformed
	}
	return nil
}
