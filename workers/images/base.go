package images

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/internal/scratch"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const baseScope = "base"

// notePath describes a base image, so that after an upgrade its layers can be used without its archive.
func (s *Store) notePath(digest string) string {
	return filepath.Join(s.Dir, strings.TrimPrefix(digest, "sha256:")+noteExt)
}

// withBase opens the worker's own archive, or else fetches one that another worker gave the server.
func (s *Store) withBase(ctx context.Context, digest string, use func(*oci.Archive) error) (err error) {
	var file *os.File
	if digest == "" || digest == s.Base.Digest {
		file, err = os.Open(s.archive)
	} else {
		body, failed := s.Server.Base(ctx, digest)
		if failed != nil {
			return fmt.Errorf("it rests on the base image %s, which this worker lacks: %w", digest, failed)
		}
		defer body.Close()
		file, err = scratch.Dir(s.Dir).Keep(io.LimitReader(body, oci.MaxBase))
	}
	if err != nil {
		return err
	}
	defer file.Close()
	archive, err := oci.ReadArchive(file)
	if err != nil {
		return err
	} else if archive.Digest != cmp.Or(digest, archive.Digest) {
		return fmt.Errorf("the archive of the base image %s has the digest %s", digest, archive.Digest)
	}
	return use(archive)
}

func (i *Image) addOwnBase(ctx context.Context) error {
	return i.store.withBase(ctx, "", func(archive *oci.Archive) error { return i.addArchive(ctx, archive) })
}

func (i *Image) addBase(ctx context.Context, digest string) error {
	if !oci.ValidDigest(digest) {
		return fmt.Errorf("%.100q is not a base image's digest", digest)
	}
	var noted oci.Image
	if saved, _ := os.ReadFile(i.store.notePath(digest)); json.Unmarshal(saved, &noted) == nil {
		if i.addAll(ctx, &noted, func(wire.ImageLayer) (io.ReadCloser, error) { return nil, os.ErrNotExist }) == nil {
			return nil
		}
		i.Release()
		i.Layers = nil
	}
	return i.store.withBase(ctx, digest, func(archive *oci.Archive) error { return i.addArchive(ctx, archive) })
}

func (i *Image) addArchive(ctx context.Context, archive *oci.Archive) error {
	note, _ := json.Marshal(archive.Image)
	err := i.addAll(ctx, archive.Image, func(layer wire.ImageLayer) (io.ReadCloser, error) { return archive.Blob(layer.Digest) })
	return cmp.Or(err, os.WriteFile(i.store.notePath(archive.Digest), note, 0o600))
}

func (i *Image) addAll(ctx context.Context, base *oci.Image, open opener) (err error) {
	i.Digest, i.Config = base.Digest, base.Config
	for n := 0; n < len(base.Layers) && err == nil; n++ {
		err = i.add(ctx, "", baseScope, base.Layers[n], open)
	}
	i.bytes = 0
	return err
}
