package checkpoint

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"sort"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

// extent says that the bytes from start to end are found at another offset of what lies below.
type extent struct{ start, end, at int64 }

// sparse reads zeros wherever it has no extent.
type sparse struct {
	extents []extent
	below   io.ReaderAt
}

func (s sparse) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	end := offset + int64(len(p))
	first := sort.Search(len(s.extents), func(i int) bool { return s.extents[i].end > offset })
	for _, e := range s.extents[first:] {
		if e.start >= end {
			break
		}
		from, to := max(e.start, offset), min(e.end, end)
		if _, err := s.below.ReadAt(p[from-offset:to-offset], e.at+from-e.start); err != nil {
			return 0, ErrMalformed
		}
	}
	return len(p), nil
}

// memoryOf returns the memory in which a mount's files lie. Pages of zeros were not stored.
func (d *Disk) memoryOf(m *mount) (io.ReaderAt, error) {
	const lengthPrefix = 8
	if m.memory != nil {
		return m.memory, nil
	} else if m.tableEnd-m.tableStart > maxTable {
		return nil, ErrMalformed
	}
	table, errRead := io.ReadAll(d.section(tablesFile, m.tableStart+lengthPrefix, m.tableEnd))
	memory, at, last := sparse{below: d.files[pagesFile]}, m.page, int64(0)
	err := eachField(table, func(f field) error {
		if f.tag != tableRange {
			return nil
		}
		r, err := flat(f.bytes)
		if e := (extent{r[rangeStart].number, r[rangeEnd].number, at}); e.start < last || e.end <= e.start {
			return ErrMalformed
		} else if last = e.end; r[rangeStored].number != 0 {
			memory.extents, at = append(memory.extents, e), at+e.end-e.start
		}
		return err
	})
	if err := cmp.Or(errRead, err); err != nil {
		return nil, err
	}
	m.memory = memory
	return memory, nil
}

// Content reads a regular file, until the Disk is closed.
func (c *Change) Content() (io.Reader, error) {
	memory, err := c.disk.memoryOf(c.mount)
	return io.NewSectionReader(sparse{c.pieces, memory}, 0, c.Size), err
}

// ErrTooLarge is a layer over its limit.
var ErrTooLarge = errors.New("the changes are larger than the sandbox's disk")

// ErrWhiteout is a file that a layer cannot hold.
var ErrWhiteout = errors.New("an image takes a name that starts with .wh. for a deletion, so rename this file")

// WriteLayer writes the changes as an OCI layer, whose files may come to limit bytes.
func (d *Disk) WriteLayer(w io.Writer, limit int64) error {
	layer := tar.NewWriter(w)
	err := d.Walk(func(c *Change) error {
		if limit -= c.Size; limit < 0 {
			return fmt.Errorf("%w once the sparse file %.200q is written out", ErrTooLarge, c.Name)
		} else if strings.HasPrefix(path.Base(c.Name), ".wh.") {
			return fmt.Errorf("%w: %.200q", ErrWhiteout, c.Name)
		}
		return c.writeTo(layer)
	})
	return cmp.Or(err, layer.Close())
}

func (c *Change) writeTo(layer *tar.Writer) error {
	header := c.Header
	header.Name, header.Format = c.Name[1:], tar.FormatPAX
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool {
		return !strings.HasPrefix(key, xattrPrefix+"user.") && key != xattrPrefix+"security.capability"
	})
	header.Xattrs = nil //nolint:staticcheck // the reader fills it in, and the writer would use it
	switch {
	case c.Deleted:
		return layer.WriteHeader(&tar.Header{Name: path.Join(path.Dir(header.Name), ".wh."+path.Base(header.Name))})
	case c.Replaced:
		return cmp.Or(layer.WriteHeader(&header), layer.WriteHeader(&tar.Header{Name: header.Name + "/.wh..wh..opq"}))
	case header.Typeflag == tar.TypeLink:
		header.Linkname = header.Linkname[1:]
	}
	if err := layer.WriteHeader(&header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	content, err := c.Content()
	if err != nil {
		return err
	}
	return stream.Copy(layer, content)
}
