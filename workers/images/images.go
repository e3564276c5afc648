// Package images turns OCI images into the read-only root file systems that
// sandboxes start from.
//
// gVisor keeps a sandbox's writes to itself, so all sandboxes of an image share
// one snapshot, and a create makes none.
package images

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	snapshotter = "overlayfs"
	// A snapshot with this label is safe from containerd's garbage collector.
	rootLabel = "containerd.io/gc.root"
)

// Store keeps images in one containerd namespace.
type Store struct {
	Client    *client.Client
	Namespace string
}

// Load makes an OCI archive ready for sandboxes, with the overlay's files on top.
// Only the first call for an image has to unpack it.
func (s Store) Load(ctx context.Context, archive string, overlay Overlay) (*Image, error) {
	ctx, release, err := s.Client.WithLease(namespaces.WithNamespace(ctx, s.Namespace))
	if err != nil {
		return nil, err
	}
	defer release(context.WithoutCancel(ctx)) //nolint:errcheck // a lease also expires by itself

	image, err := s.unpack(ctx, archive)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", archive, err)
	}
	config, err := image.Spec(ctx)
	if err != nil {
		return nil, err
	}
	layer, err := overlay.write(ctx, s.Client.ContentStore())
	if err != nil {
		return nil, err
	}
	loaded := &Image{Digest: image.Target().Digest, Config: config.Config, target: image.Target()}
	if loaded.view, loaded.Mounts, err = s.view(ctx, config.RootFS.DiffIDs, layer); err != nil {
		return nil, err
	}
	return loaded, loaded.inspect(ctx)
}

func (s Store) unpack(ctx context.Context, archive string) (client.Image, error) {
	file, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	manifest, err := manifestDigest(file)
	if err != nil {
		return nil, err
	}
	image, err := s.Client.GetImage(ctx, imageName(manifest))
	if errdefs.IsNotFound(err) {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		if _, err := s.Client.Import(ctx, file, client.WithDigestRef(imageName)); err != nil {
			return nil, err
		}
		image, err = s.Client.GetImage(ctx, imageName(manifest))
	}
	if err != nil {
		return nil, err
	}
	if unpacked, err := image.IsUnpacked(ctx, snapshotter); err != nil || unpacked {
		return image, err
	}
	return image, image.Unpack(ctx, snapshotter)
}

func imageName(manifest digest.Digest) string { return "bulkhead@" + manifest.String() }

func manifestDigest(archive io.Reader) (digest.Digest, error) {
	entries := tar.NewReader(archive)
	for {
		header, err := entries.Next()
		if err != nil {
			return "", fmt.Errorf("no %s in the archive: %w", ocispec.ImageIndexFile, err)
		}
		if header.Name != ocispec.ImageIndexFile {
			continue
		}
		var index ocispec.Index
		if err := json.NewDecoder(entries).Decode(&index); err != nil {
			return "", err
		}
		if len(index.Manifests) != 1 {
			return "", errors.New("the archive must hold exactly one image")
		}
		return index.Manifests[0].Digest, nil
	}
}

func (s Store) view(ctx context.Context, chain []digest.Digest, top rootfs.Layer) (string, []mount.Mount, error) {
	service := s.Client.SnapshotService(snapshotter)
	if _, err := rootfs.ApplyLayer(ctx, top, chain, service, s.Client.DiffService()); err != nil {
		return "", nil, err
	}
	parent := identity.ChainID(append(chain, top.Diff.Digest)).String()
	name := "view-" + parent
	mounts, err := service.View(ctx, name, parent, snapshots.WithLabels(map[string]string{rootLabel: "view"}))
	if errdefs.IsAlreadyExists(err) {
		mounts, err = service.Mounts(ctx, name)
	}
	return name, mounts, err
}

// Prune drops every image but keep. No sandbox of another may be running.
func (s Store) Prune(ctx context.Context, keep *Image) error {
	ctx = namespaces.WithNamespace(ctx, s.Namespace)
	stored, err := s.Client.ImageService().List(ctx)
	for _, image := range stored {
		if image.Name != imageName(keep.Digest) {
			err = errors.Join(err, s.Client.ImageService().Delete(ctx, image.Name))
		}
	}
	service := s.Client.SnapshotService(snapshotter)
	return errors.Join(err, service.Walk(ctx, func(ctx context.Context, info snapshots.Info) error {
		if info.Kind != snapshots.KindView || info.Name == keep.view {
			return nil
		}
		return service.Remove(ctx, info.Name)
	}))
}
