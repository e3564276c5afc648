package images

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/moby/sys/user"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"
)

// Image is a root file system that is ready to mount.
type Image struct {
	Digest digest.Digest
	Config ocispec.ImageConfig
	Mounts []mount.Mount
	// User is Config.User, looked up in the image.
	User user.ExecUser
	// Roots is the image's Bundle, if it has one.
	Roots []byte

	view   string
	target ocispec.Descriptor
}

// Bundle is where most programs look for root certificates.
const Bundle = "etc/ssl/certs/ca-certificates.crt"

// Env returns the image's environment.
func (i *Image) Env() map[string]string {
	env := map[string]string{}
	for _, entry := range i.Config.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

func (i *Image) inspect(ctx context.Context) error {
	return mount.WithReadonlyTempMount(ctx, i.Mounts, func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		if bundle, err := root.Open(Bundle); err == nil {
			i.Roots, _ = io.ReadAll(io.LimitReader(bundle, 4<<20))
			_ = bundle.Close()
		}
		passwd, err := root.Open("etc/passwd")
		if err != nil {
			return err
		}
		defer passwd.Close()
		group, err := root.Open("etc/group")
		if err != nil {
			return err
		}
		defer group.Close()
		found, err := user.GetExecUser(i.Config.User, nil, passwd, group)
		if err != nil {
			return fmt.Errorf("the image's user: %w", err)
		}
		i.User = *found
		return nil
	})
}

// NotDirectoryError is the failure of RequireDirectories.
type NotDirectoryError struct{ Path string }

func (e NotDirectoryError) Error() string {
	return fmt.Sprintf("%q is not a directory of the template, or is reached through a link", e.Path)
}

// RequireDirectories checks that each path is a directory with no link on the
// way to it. The host resolves a mount's source, so a link there would lead out
// of the image.
func (i *Image) RequireDirectories(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	return mount.WithReadonlyTempMount(ctx, i.Mounts, func(dir string) error {
		for _, path := range paths {
			inside := dir
			for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
				inside = filepath.Join(inside, name)
				var stat unix.Stat_t
				if name == ".." || unix.Lstat(inside, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
					return NotDirectoryError{path}
				}
			}
		}
		return nil
	})
}
