package sandbox

import (
	"cmp"
	"context"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/mount"

	"github.com/bulkhead-sandbox/bulkhead/internal/authority"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
)

// TrustBundle is where a sandbox finds the roots that it trusts, its tenant's among them.
const TrustBundle = "/" + images.Bundle

const ownRoot = "usr/local/share/ca-certificates/bulkhead.crt"

// TrustEnv points the tools that bring roots of their own at the system's.
var TrustEnv = map[string]string{"SSL_CERT_FILE": TrustBundle, "REQUESTS_CA_BUNDLE": TrustBundle, "NODE_EXTRA_CA_CERTS": "/" + ownRoot}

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
		images.Bundle:                  slices.Concat(root, c.spec.Image.Roots),
		"etc/ssl/certs/" + hash + ".0": root,
		ownRoot:                        root,
	} {
		path := filepath.Join(c.runtime.trustDir(c.ID), name)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	return err
}

func (c *creation) rootMounts() []mount.Mount {
	if c.spec.Trust == nil {
		return c.spec.Image.Mounts()
	}
	return c.spec.Image.Mounts(c.runtime.trustDir(c.ID))
}
