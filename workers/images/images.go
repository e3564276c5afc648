// Package images turns OCI images into the read-only root file systems that
// sandboxes start from.
//
// Each layer is unpacked once, into a directory. gVisor keeps a sandbox's writes
// to itself, so a sandbox needs only a mount of those directories.
package images

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/internal/registry"
	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Server has what no registry does.
type Server interface {
	Layer(ctx context.Context, tenantID, imageID, blobID string) (io.ReadCloser, error)
	Base(ctx context.Context, digest string) (io.ReadCloser, error)
	Login(ctx context.Context, tenantID, imageID string) (wire.Login, error)
}

// Config describes a Store.
type Config struct {
	Dir string
	// CacheBytes, beside the worker's own base image, is where eviction begins. It also begins when less than twice MinFreeMiB is free.
	CacheBytes, MinFreeMiB int64
	// MaxImageBytes bounds what one image unpacks to.
	MaxImageBytes int64
	Registry      *registry.Client
	Server        Server
	Log           *slog.Logger
}

// Store is one worker's images.
type Store struct {
	*cache
	archive string
	top     Overlay
	topKey  string
	// Base is this worker's own base image, which is never evicted.
	Base *Image
}

// Open unpacks the base image, unless an earlier worker has. The overlay lies on top of every image.
func Open(ctx context.Context, config Config, baseArchive string, top Overlay) (_ *Store, err error) {
	s := &Store{archive: baseArchive, top: top, topKey: top.key()}
	if s.cache, err = openCache(config); err != nil {
		return nil, err
	}
	s.Base = &Image{store: s}
	if err = s.Base.addOwnBase(ctx); err == nil {
		err = s.Base.finish(ctx, "")
	}
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", baseArchive, err)
	}
	for _, key := range s.Base.Layers {
		bytes, _ := s.sizeOf(key)
		s.ownBytes += bytes
	}
	return s, nil
}

// Get returns an image that is ready to mount, for user or else for its own. The caller must Release it.
func (s *Store) Get(ctx context.Context, tenantID string, wanted wire.Image, user string) (_ *Image, err error) {
	if wanted.ID == "" && cmp.Or(wanted.Base, s.Base.Digest) == s.Base.Digest && user == "" {
		return s.Hold(*s.Base), nil
	}
	image := &Image{store: s}
	defer func() {
		if err != nil {
			image.Release()
		}
	}()
	if wanted.ID == "" || wanted.Base != "" {
		if err := image.addBase(ctx, cmp.Or(wanted.Base, s.Base.Digest)); err != nil {
			return nil, err
		}
	}
	if wanted.ID != "" {
		image.Digest, image.Config = wanted.Digest, wanted.Config
	}
	open := s.opener(ctx, tenantID, wanted)
	for _, layer := range wanted.Layers {
		// Naming a layer proves nothing. A tenant gets one from the cache only if it
		// has fetched those bytes itself, or their registry gives them to anyone.
		scope := tenantID
		if layer.Public {
			scope = "public " + registry.Host(layer.Repository)
		}
		if err := image.add(ctx, tenantID, scope, layer, open); err != nil {
			return nil, err
		}
	}
	return image, image.finish(ctx, user)
}

// Hold keeps the layers of an image that is in use already, such as by an adopted sandbox.
func (s *Store) Hold(image Image) *Image {
	image.store, image.Layers = s, slices.Clone(image.Layers)
	s.hold(image.Layers...)
	return &image
}

type opener func(wire.ImageLayer) (io.ReadCloser, error)

func (s *Store) opener(ctx context.Context, tenantID string, image wire.Image) opener {
	login := sync.OnceValues(func() (wire.Login, error) { return s.Server.Login(ctx, tenantID, image.ID) })
	var repository *registry.Repository
	return func(layer wire.ImageLayer) (io.ReadCloser, error) {
		if layer.Repository == "" {
			return s.Server.Layer(ctx, tenantID, image.ID, layer.BlobID)
		} else if repository != nil {
			return repository.Blob(layer.Digest)
		}
		given, puller, err := wire.Login{}, tenantID, error(nil)
		if !layer.Public {
			given, err = login()
		} else if !s.Registry.Public(tenantID, given) {
			puller = "" // this worker opens more for the tenant than the server does, and others must not gain by that
		}
		if err != nil {
			return nil, err
		}
		repository = s.Registry.Open(ctx, puller, layer.Repository, given)
		return repository.Blob(layer.Digest)
	}
}

// Rehash reads an image's layers again from where they came. It returns the image's
// digest if each has the digest that names it, and otherwise says which does not.
func (s *Store) Rehash(ctx context.Context, tenantID string, image wire.Image) (string, error) {
	found := image.Digest
	if image.ID == "" || image.Base != "" {
		err := s.withBase(ctx, cmp.Or(image.Base, s.Base.Digest), func(archive *oci.Archive) error {
			if found = cmp.Or(found, archive.Digest); archive.Verify() != nil {
				found = "a base image with another content"
			}
			return nil
		})
		if err != nil {
			return "", err
		}
	}
	open := s.opener(ctx, tenantID, image)
	for _, layer := range image.Layers {
		content, err := open(layer)
		if err != nil {
			return "", err
		} else if cmp.Or(stream.Copy(io.Discard, oci.Verified(content, layer)), content.Close()) != nil {
			found = "another content in place of " + layer.Digest
		}
	}
	return found, nil
}
