// Package deploy tests the files that deploy Bulkhead, as far as that is possible with no
// container engine, kubelet or systemd. It needs root, `make build` and the tools of `make test`.
package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/bulkhead-sandbox/bulkhead/internal/testbed"
)

// TestMain starts again in a network namespace with only loopback. The files' own ports are
// free there, and nothing that is run can reach out. Its mounts are its own too.
func TestMain(m *testing.M) {
	const isolated = "DEPLOY_TEST_ISOLATED"
	var err error
	switch {
	case os.Geteuid() != 0:
		err = errors.New("these tests make namespaces, which needs root; use `make test`")
	case os.Getenv(isolated) == "":
		runtime.LockOSThread() // Pdeathsig follows the thread
		again := exec.Command("/proc/self/exe", os.Args[1:]...)
		again.Env, again.Stdout, again.Stderr = append(os.Environ(), isolated+"=1"), os.Stdout, os.Stderr
		again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		err = again.Run()
	default:
		syscall.Umask(0o022)
		if err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err == nil {
			os.Exit(m.Run())
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deploy:", err)
		os.Exit(1)
	}
}

func inRepository(path string) string { return filepath.Join(filepath.Dir(testbed.Built("")), path) }

func tool(name string) string { return testbed.Built("tools/" + name) }

// try returns a program's standard output, and its standard error within any failure.
func try(argv ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &complaint
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(argv[0]), err, cmp.Or(complaint.String(), string(printed)))
	}
	return string(printed), err
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	printed, err := try(argv...)
	require.NoError(t, err)
	return printed
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
