package oci

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
)

const maxArchiveEntries = 10_000

// Archive is a tar file that holds one image: an OCI layout, or what `docker save` writes.
type Archive struct {
	*Image
	entries map[string]*io.SectionReader
}

// ReadArchive reads no layer. The file must stay open for that.
func ReadArchive(file *os.File) (*Archive, error) {
	a := &Archive{entries: map[string]*io.SectionReader{}}
	if err := a.index(file); err != nil {
		return nil, fmt.Errorf("it is not a whole tar archive: %w", err)
	}
	var index Manifest
	var err error
	if a.entries[ocispec.ImageIndexFile] == nil {
		index, err = a.fromDocker()
	} else {
		_, err = Document(a.open, ocispec.ImageIndexFile, &index)
	}
	if err != nil {
		return nil, err
	}
	for _, other := range index.Manifests {
		if other.Digest != index.Manifests[0].Digest { // one image can have several names
			index.Manifests = nil
			break
		}
	}
	if len(index.Manifests) == 0 || !ValidDigest(string(index.Manifests[0].Digest)) {
		return nil, errors.New("it must hold exactly one image")
	}
	a.Image, err = Read(a, index.Manifests[0].Digest.String())
	return a, err
}

func (a *Archive) index(file *os.File) error {
	for archive, count := tar.NewReader(file), 0; count < maxArchiveEntries; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		switch name := path.Clean(header.Name); {
		case err != nil:
			return err
		case len(name) > 512:
		case header.Typeflag == tar.TypeReg:
			a.entries[name] = io.NewSectionReader(file, offset, header.Size)
		case header.Typeflag == tar.TypeSymlink: // a layer that Docker has written before
			a.entries[name] = a.entries[path.Join(path.Dir(name), header.Linkname)]
		}
	}
	return fmt.Errorf("it has over %d entries", maxArchiveEntries)
}

func (a *Archive) open(name string) (io.ReadCloser, error) {
	entry := a.entries[path.Clean(name)]
	if entry == nil {
		return nil, fmt.Errorf("it lacks %.100q, so it is not a whole OCI layout or the output of docker save", name)
	}
	return io.NopCloser(io.NewSectionReader(entry, 0, entry.Size())), nil
}

func blobName(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

// Blob implements Source.
func (a *Archive) Blob(digest string) (io.ReadCloser, error) { return a.open(blobName(digest)) }

// Manifest implements Source.
func (a *Archive) Manifest(digest string) (io.ReadCloser, error) { return a.Blob(digest) }

// fromDocker gives the older format the manifest and the names of an OCI layout.
func (a *Archive) fromDocker() (index Manifest, _ error) {
	var saved []struct {
		Config string
		Layers []string
	}
	if _, err := Document(a.open, "manifest.json", &saved); err != nil || len(saved) != 1 || len(saved[0].Layers) > MaxLayers {
		return index, errors.Join(err, fmt.Errorf("it must hold exactly one image, of at most %d layers", MaxLayers))
	}
	var parts []ocispec.Descriptor
	for _, name := range append(saved[0].Layers, saved[0].Config) {
		content, err := a.open(name)
		if err != nil {
			return index, err
		}
		sum, entry := digest.Canonical.Digester(), a.entries[path.Clean(name)]
		if err := stream.Copy(sum.Hash(), content); err != nil {
			return index, err
		}
		a.entries[blobName(sum.Digest().String())] = entry
		parts = append(parts, ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: sum.Digest(), Size: entry.Size()})
	}
	last := len(parts) - 1
	manifest, _ := json.Marshal(Manifest{Config: parts[last], Layers: parts[:last]})
	index.Manifests = []ocispec.Descriptor{{Digest: digest.FromBytes(manifest)}}
	a.entries[blobName(index.Manifests[0].Digest.String())] = io.NewSectionReader(bytes.NewReader(manifest), 0, int64(len(manifest)))
	return index, nil
}

// Verify reads every layer against its digest.
func (a *Archive) Verify() error {
	for _, layer := range a.Layers {
		content, err := a.Blob(layer.Digest)
		if err != nil {
			return err
		} else if err := stream.Copy(io.Discard, Verified(content, layer)); err != nil {
			return err
		}
	}
	return nil
}
