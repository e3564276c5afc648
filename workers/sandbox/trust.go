package sandbox

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
)

// TrustBundle is where a sandbox finds the roots that it trusts, its tenant's among them.
const TrustBundle = "/" + images.Bundle

// TrustEnv points the tools that bring roots of their own at the system's.
var TrustEnv = map[string]string{"SSL_CERT_FILE": TrustBundle, "REQUESTS_CA_BUNDLE": TrustBundle}

func (r *Runtime) trustDir(id string) string { return filepath.Join(r.dir(id), "trust") }

// writeTrust makes a layer over the image that adds the tenant's root. The last of
// its files keeps the root there when update-ca-certificates runs.
func (c *creation) writeTrust(context.Context) error {
	if c.spec.Trust == nil {
		return nil
	}
	hash, err := authority.SubjectHash(c.spec.Trust)
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.spec.Trust})
	for name, content := range map[string][]byte{
		images.Bundle:                                  slices.Concat(root, c.spec.Image.Roots),
		"etc/ssl/certs/" + hash + ".0":                 root,
		"usr/local/share/ca-certificates/bulkhead.crt": root,
	} {
		path := filepath.Join(c.runtime.trustDir(c.ID), name)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	return err
}

func (c *creation) rootMounts() ([]mount.Mount, error) {
	mounts := slices.Clone(c.spec.Image.Mounts)
	if c.spec.Trust == nil {
		return mounts, nil
	}
	for i, m := range mounts {
		for j, option := range m.Options {
			if lower, found := strings.CutPrefix(option, "lowerdir="); found {
				mounts[i].Options = slices.Clone(m.Options)
				mounts[i].Options[j] = "lowerdir=" + c.runtime.trustDir(c.ID) + ":" + lower
				return mounts, nil
			}
		}
	}
	return nil, errors.New("the image is not mounted as an overlay")
}
