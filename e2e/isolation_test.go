package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestWorkloadRunsInGVisor(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	assert.Contains(t, b.sh("dmesg"), "Starting gVisor")
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	require.NoError(t, err)
	assert.NotEqual(t, strings.TrimSpace(string(release)), b.sh("uname -r"))
	assert.Contains(t, string(must(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", shimOf(t, shared, b.ID))))(t)), "containerd-shim-runc-v2")
}

func TestNothingComesFromTheHost(t *testing.T) {
	b := newBox(t, withRoot)
	assert.Equal(t, "BULKHEAD_TASK_ID HOME LANG LOGNAME NODE_EXTRA_CA_CERTS PATH PWD REQUESTS_CA_BUNDLE SHLVL SSL_CERT_FILE USER _", b.sh("echo $(env | cut -d= -f1 | LC_ALL=C sort)"))
	assert.NotContains(t, b.try("sudo cat /proc/1/environ").Stdout, "BULKHEAD")
	assert.Equal(t, "/ /dev /dev/pts /dev/shm /proc /sys", b.sh("echo $(cut -d' ' -f2 /proc/mounts | sort)"))
	assert.Equal(t, "sandbox\nsandbox\nnameserver 198.18.0.1", b.sh("hostname; cat /etc/hostname /etc/resolv.conf"))

	b.sh("sudo touch /etc/mark /tmp/mark")
	assert.NotZero(t, newBox(t, withRoot).try("ls /etc/mark || ls /tmp/mark").ExitCode, "nor from another sandbox")
}

func TestRootIsASetting(t *testing.T) {
	plain := newBox(t, sdk.SessionRequest{})
	assert.Equal(t, "user", plain.sh("ps -eo user= | sort -u"), "not even the agent is root")
	assert.Equal(t, "0000000000000000", plain.sh("awk '/^Cap/ {print $2}' /proc/1/status /proc/self/status | sort -u"))
	assert.NotZero(t, plain.try("sudo true").ExitCode)
	_, err := client.Exec(t.Context(), plain.ID, sdk.ExecRequest{Command: "true", User: "root"})
	assert.Contains(t, requireProblem(t, err, sdk.CodePermissionDenied).Detail, "sandbox.root")

	privileged := newBox(t, withRoot)
	assert.Equal(t, "user\nroot", privileged.sh("id -un; sudo id -un"))
	assert.Equal(t, "root /root\n", privileged.exec(sdk.ExecRequest{Command: "echo $(id -un) $HOME", User: "root"}).Stdout)
	assert.Equal(t, "403", privileged.sh("curl -so /dev/null -w '%{http_code}' http://198.18.0.2:49151/info"),
		"an account in the sandbox cannot borrow the agent's")
}

func TestWritablePathsHoldAgainstRoot(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{DiskMiB: 64, Sandbox: sdk.SandboxSettings{Root: true, Writable: []string{"/home/user", "/tmp"}}})
	b.sh("echo changed >>.bashrc && touch /tmp/x")
	for _, attempt := range []string{"touch /etc/x", "touch /var/tmp/x", "mount -o remount,rw /", "mount -t tmpfs x /etc"} {
		assert.NotZero(t, b.try("sudo "+attempt).ExitCode, attempt)
	}
	assert.Contains(t, b.try("head -c 40M /dev/zero >fill").Stderr, "No space left on device")
	assert.NotContains(t, newBox(t, sdk.SessionRequest{}).read(".bashrc"), "\nchanged")

	// /bin is a link, and the host would be the one to follow it.
	for _, path := range []string{"/bin", "/var/run/lock", "/missing", "/etc/passwd"} {
		_, err := client.CreateSession(t.Context(), sdk.SessionRequest{Sandbox: sdk.SandboxSettings{Writable: []string{path}}})
		assert.Contains(t, requireProblem(t, err, sdk.CodeInvalidRequest).Detail, path)
	}
}

func TestTheGatewayIsTheOnlyExit(t *testing.T) {
	b := newBox(t, withRoot)
	// Checked first, so that the probes below cannot leave the namespaces.
	for side, want := range map[string][]string{"gateway": {"lo", "gw0"}, "inner": {"lo", "eth0"}} {
		namespace, err := netns.GetFromPath(filepath.Join(shared.Layout().Run, "netns", b.ID+"."+side))
		require.NoError(t, err)
		handle, err := netlink.NewHandleAt(namespace)
		require.NoError(t, err)
		links, err := handle.LinkList()
		require.NoError(t, err)
		handle.Close()
		require.NoError(t, namespace.Close())
		var names []string
		for _, link := range links {
			names = append(names, link.Attrs().Name)
		}
		require.Equal(t, want, names)
	}
	require.Equal(t, "lo eth0", b.sh(`echo $(awk -F: 'NR > 2 {print $1}' /proc/net/dev)`))

	_, port, err := net.SplitHostPort(strings.TrimPrefix(shared.URL, "http://"))
	require.NoError(t, err)
	for target, want := range map[string]string{"127.0.0.1": "curl 7", "198.18.0.1": "bare_address", "other.test": "no_rule"} {
		assert.Equal(t, want, b.curl(fmt.Sprintf("http://%s:%s/healthz", target, port)), target)
	}
	assert.Contains(t, b.try(`python3 -c 'import socket
s = socket.socket(2, 2); s.settimeout(20); s.connect(("other.test", 443)); s.send(b"x"); s.recv(9)'`).Stderr, "refused", "UDP goes nowhere")
	b.start("python3 -m http.server 8000")
	b.awaitShell("curl -f http://localhost:8000")
}

func TestBaseImage(t *testing.T) {
	b := newBox(t, sdk.SessionRequest{})
	b.sh("python --version && node -v && git --version && curl --version && python3 -m venv --help")
	b.write("wheel/hello.py", "def main(): print('from pip')")
	b.write("wheel/hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n")
	b.write("wheel/hello-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
	b.write("wheel/hello-1.dist-info/entry_points.txt", "[console_scripts]\nhello-pip = hello:main\n")
	b.write("wheel/hello-1.dist-info/RECORD", "")
	b.sh("cd wheel && python3 -m zipfile -c ../hello-1-py3-none-any.whl * && pip install --no-index ../*.whl")
	b.write("pkg/package.json", `{"name":"hello","version":"1.0.0","bin":{"hello-npm":"cli.js"}}`)
	b.write("pkg/cli.js", "#!/usr/bin/env node\nconsole.log('from npm')")
	b.sh("cd pkg && npm pack --offline && npm i -g --offline ./*.tgz")
	assert.Equal(t, "from pip\nfrom npm", b.sh("hello-pip; bash -lc hello-npm"))
}
