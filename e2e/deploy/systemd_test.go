package deploy

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

func TestSystemdUnits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"bulkhead-server.service", "bulkhead-worker.service"} {
		// The program must exist.
		unit := write(t, filepath.Join(dir, name), strings.ReplaceAll(read(t, inRepository("deploy/systemd/"+name)), "/opt/bulkhead/bulkhead", testbed.Built("bulkhead")))
		// A setting that it does not know is only a warning.
		assert.NotContains(t, run(t, "sh", "-c", `systemd-analyze verify "$0" 2>&1`, unit), name)
	}
	// An exposure of 2.0 in 10. With no hardening it is over 9.
	run(t, "systemd-analyze", "security", "--offline=true", "--threshold=20", filepath.Join(dir, "bulkhead-server.service"))

	write(t, filepath.Join(dir, "etc/passwd"), "")
	run(t, "systemd-sysusers", "--root", dir, inRepository("deploy/systemd/bulkhead.conf"))
	account, _, _ := strings.Cut(read(t, filepath.Join(dir, "etc/passwd")), ":")
	assert.Contains(t, read(t, filepath.Join(dir, "bulkhead-server.service")), "\nUser="+account+"\n")
}
