package images

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/oci"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Bundle is where most programs look for root certificates.
const Bundle = "etc/ssl/certs/ca-certificates.crt"

// Image is a root file system that is ready to mount. What it has in JSON is enough for Store.Hold.
type Image struct {
	Digest string
	Config wire.ImageConfig
	// Layers are keys of the cache, from the bottom up.
	Layers []string
	// User is Config.User, looked up in the image.
	User user.ExecUser `json:"-"`
	// Roots is the image's Bundle, if it has one.
	Roots []byte `json:"-"`

	store *Store
	bytes int64
}

// UnsuitableError is a setting that does not fit the image.
type UnsuitableError string

func (e UnsuitableError) Error() string { return string(e) }

// Release lets its layers be evicted. A nil Image does nothing.
func (i *Image) Release() {
	if i != nil {
		i.store.release(i.Layers...)
	}
}

// layerKey is short, since all of an image's must fit in the options of one mount.
func layerKey(parts ...string) string { return ids.Hash(fmt.Sprintf("%q", parts))[:24] }

// add puts a layer on top. What it unpacks to depends on those below, so they are part of its key.
func (i *Image) add(ctx context.Context, tenantID, scope string, layer wire.ImageLayer, open opener) error {
	if !oci.ValidDigest(layer.Digest) {
		return fmt.Errorf("%.100q is not a layer's digest", layer.Digest)
	}
	below, key := i.dirs(), layerKey(append(slices.Clone(i.Layers), scope, layer.Digest)...)
	i.store.hold(key)
	i.Layers = append(i.Layers, key)
	room := i.store.MaxImageBytes - i.bytes
	if scope == baseScope {
		room = oci.MaxBase
	}
	bytes, err := i.store.ensure(ctx, tenantID, key, func(dir string) (int64, error) {
		content, err := open(layer)
		if err != nil {
			return 0, err
		}
		defer content.Close()
		layer.Size = min(layer.Size, max(room, i.store.MaxImageBytes))
		return i.store.unpack(ctx, oci.Verified(content, layer), dir, below, room)
	})
	if i.bytes += bytes; err != nil {
		return fmt.Errorf("the layer %s: %w", layer.Digest, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// dirs go from the top down.
func (i *Image) dirs() (dirs []string) {
	for _, key := range slices.Backward(i.Layers) {
		dirs = append(dirs, i.store.path(key))
	}
	return dirs
}

// Mounts returns the image, under any more directories.
func (i *Image) Mounts(above ...string) []mount.Mount {
	return []mount.Mount{{Type: "overlay", Source: "overlay", Options: []string{"lowerdir=" + strings.Join(append(above, i.dirs()...), ":")}}}
}

// Env returns the image's environment.
func (i *Image) Env() map[string]string {
	env := map[string]string{}
	for _, entry := range i.Config.Env {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			env[name] = value
		}
	}
	return env
}

// look mounts the image for a moment. No link in it can lead out of root.
func (i *Image) look(ctx context.Context, at func(root *os.Root) error) error {
	return mount.WithReadonlyTempMount(ctx, i.Mounts(), func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		return at(root)
	})
}

// readFile gives nothing for what is not a regular file, such as a pipe that would never answer.
func readFile(root *os.Root, name string, limit int64) (content []byte) {
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		content, _ = io.ReadAll(io.LimitReader(file, limit))
	}
	return content
}

func (i *Image) finish(ctx context.Context, runAs string) error {
	if len(i.Layers) == 0 {
		return UnsuitableError("the image has no layers")
	} else if err := i.addOverlay(ctx); err != nil {
		return err
	}
	i.Config.User = cmp.Or(runAs, i.Config.User)
	return i.look(ctx, func(root *os.Root) error {
		text := func(name string) io.Reader { return strings.NewReader(string(readFile(root, name, 1<<20))) }
		i.Roots = readFile(root, Bundle, 4<<20)
		found, err := user.GetExecUser(wire.AccountName(i.Config.User), nil, text("etc/passwd"), text("etc/group"))
		if err != nil {
			return UnsuitableError(fmt.Sprintf("user: the image has no account %.100q", i.Config.User))
		}
		i.User = *found
		return nil
	})
}

// RequireDirectories checks that each path is a directory with no link on the
// way to it. The host resolves a mount's source, so a link there would lead out
// of the image.
func (i *Image) RequireDirectories(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	return i.look(ctx, func(root *os.Root) error {
		for _, path := range paths {
			inside := ""
			for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
				inside = filepath.Join(inside, name)
				if info, err := root.Lstat(inside); name == ".." || err != nil || !info.IsDir() {
					return UnsuitableError(fmt.Sprintf("sandbox.writable: %q is not a directory of the template, or is reached through a link", path))
				}
			}
		}
		return nil
	})
}
