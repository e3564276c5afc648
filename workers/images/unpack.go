package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// The library remembers every name, and the header of every directory.
const (
	maxEntries = 1_000_000
	maxHeaders = 128 << 20
	maxPath    = 4096
	maxWindow  = 128 << 20
	block      = 4096
	// diskCheck is how much is written between looks at the disk.
	diskCheck = 64 << 20
)

var errDiskFull = errors.New("the worker's disk has no room for it")

// unpacking is one layer's way into a directory. A layer is a tenant's input, and root unpacks it.
type unpacking struct {
	*cache
	room, bytes, checked int64
	entries, headers     int
	// seen holds the directories that are paid for. A name's parents are made even if they have no entry.
	seen map[string]bool
	// Nothing may lie under one of its own links, where directories would be made that no name shows.
	links map[string]bool
}

func (c *cache) unpack(ctx context.Context, layer io.Reader, dir string, parents []string, room int64) (int64, error) {
	compressed := bufio.NewReaderSize(layer, 256<<10)
	plain, err := decompress(compressed)
	if err != nil {
		return 0, err
	}
	defer plain.Close()
	u := &unpacking{cache: c, room: room, seen: map[string]bool{"/": true}, links: map[string]bool{}}
	_, err = archive.Apply(ctx, dir, io.LimitReader(plain, room+2*maxHeaders), archive.WithFilter(u.admit),
		archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(parents))
	if err != nil {
		return 0, errors.New(strings.ReplaceAll(err.Error(), dir, "")) // the tenant reads it
	}
	_ = plain.Close()
	// The digest is checked at the very end.
	return u.bytes, stream.Copy(io.Discard, compressed)
}

func decompress(layer *bufio.Reader) (io.ReadCloser, error) {
	switch magic, _ := layer.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(layer)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(layer, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return io.NopCloser(layer), nil
	}
}

func (u *unpacking) admit(header *tar.Header) (bool, error) {
	if u.entries++; max(len(header.Name), len(header.Linkname)) > maxPath {
		return false, fmt.Errorf("a name in it is longer than %d bytes", maxPath)
	} else if header.Name == ".." || strings.HasPrefix(header.Name, "../") {
		return false, fmt.Errorf("%.200q is outside the image", header.Name)
	} else if header.Size < 0 {
		return false, fmt.Errorf("%.200q has a negative size", header.Name)
	} else if err := u.payForParents(header); err != nil {
		return false, err
	}
	u.headers += 512 + len(header.Name) + len(header.Linkname)
	for key, value := range header.PAXRecords {
		u.headers += len(key) + len(value)
	}
	u.bytes += min(header.Size, u.room)/block*block + block
	// The host's overlay would obey trusted.* attributes.
	maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool {
		return !strings.HasPrefix(key, "SCHILY.xattr.user.") && key != "SCHILY.xattr.security.capability"
	})
	switch {
	case u.entries > maxEntries || u.headers > maxHeaders+512*min(u.entries, maxEntries/2):
		return false, fmt.Errorf("it has over %d files, or their names and attributes take too much memory", maxEntries)
	case u.bytes > u.room:
		return false, fmt.Errorf("the image unpacks to more than the limit of %d MiB", u.MaxImageBytes>>20)
	}
	return header.Typeflag != tar.TypeChar && header.Typeflag != tar.TypeBlock, u.checkDisk(header.Size)
}

func (u *unpacking) payForParents(header *tar.Header) error {
	name := filepath.Join("/", header.Name)
	if header.Typeflag == tar.TypeSymlink || header.Typeflag == tar.TypeLink {
		if u.links[name] = true; u.seen[name] {
			return fmt.Errorf("%.200q is both a directory and a link", name)
		}
	}
	for parent := filepath.Dir(name); !u.seen[parent]; parent = filepath.Dir(parent) {
		if u.seen[parent], u.bytes, u.headers = true, u.bytes+block, u.headers+len(parent); u.links[parent] {
			return fmt.Errorf("%.200q is both a directory and a link", parent)
		}
	}
	return nil
}

func (u *unpacking) checkDisk(next int64) error {
	if u.bytes-u.checked < diskCheck {
		return nil
	}
	u.checked = u.bytes
	u.Evict()
	free, err := host.FreeDiskMiB(u.Dir)
	if err == nil && free-next>>20 < u.MinFreeMiB {
		return errDiskFull
	}
	return err
}
