package images

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Rehash reads an image's manifest, configuration and layers. It returns the image's digest
// if each has the digest that names it, and otherwise says which does not.
func (s Store) Rehash(ctx context.Context, image *Image) (string, error) {
	ctx, blobs, found := namespaces.WithNamespace(ctx, s.Namespace), s.Client.ContentStore(), image.Digest.String()
	check := func(ctx context.Context, part ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		blob, err := blobs.ReaderAt(ctx, part)
		if err != nil {
			return nil, err
		}
		defer blob.Close()
		// Each read is a call of containerd.
		sum, err := digest.FromReader(bufio.NewReaderSize(io.NewSectionReader(blob, 0, blob.Size()), 8<<20))
		if err != nil || sum != part.Digest {
			found = fmt.Sprintf("%s in place of %s", sum, part.Digest)
			return nil, err
		}
		return images.Children(ctx, blobs, part)
	}
	err := images.Walk(ctx, images.HandlerFunc(check), image.target)
	return found, err
}
