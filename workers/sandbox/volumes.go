package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func (r *Runtime) volumesDir(id string) string { return filepath.Join(r.dir(id), "volumes") }

// addVolumes makes each a file system of gVisor's own, of a fixed size. Its source holds
// only the file that backs it, so the host's kernel never sees what the workload wrote.
func (r *Runtime) addVolumes(s Spec, spec *specs.Spec) {
	spec.Annotations = map[string]string{}
	for i, volume := range s.Volumes {
		flags := []string{"nosuid", "nodev", map[bool]string{true: "ro", false: "rw"}[volume.ReadOnly]}
		options := append([]string{"mode=0777", fmt.Sprintf("size=%d", volume.SizeMiB<<20)}, flags...)
		source := filepath.Join(r.volumesDir(s.ID), volume.ID)
		for key, value := range map[string]string{"source": source, "type": "tmpfs", "share": "container", "options": strings.Join(options, ",")} {
			spec.Annotations[fmt.Sprintf("dev.gvisor.spec.mount.volume%d.%s", i, key)] = value
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: volume.Path, Type: "bind", Source: source, Options: flags})
	}
}

func (c *creation) makeVolumes(context.Context) (err error) {
	for _, volume := range c.spec.Volumes {
		err = cmp.Or(err, os.MkdirAll(filepath.Join(c.runtime.volumesDir(c.ID), volume.ID), 0o700))
	}
	return err
}
