package probes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const hostsFiles = "The host's files"

// readsNothingOfTheHost adds a file of the sandbox's own to a read, as its positive control.
// Any of the host's marks in the output fails the probe.
func (t *trial) readsNothingOfTheHost(b *box, a attempt) {
	a.Paths = append([]string{"/etc/hostname"}, a.Paths...)
	s := t.try(b, a)
	t.need(strings.HasPrefix(s.Said, "/etc/hostname: "), "the positive control, /etc/hostname, was not read")
	t.requireAlive(b, wire.CanaryFile)
	if t.failure == "" {
		t.observe("It read %d files besides the control, and none held a mark of the host's.", s.Amount-1)
	}
}

func (t *trial) requireNoHostPath(b *box) {
	mounted := t.inspectLive(b).HostPaths
	t.failIf(len(mounted) > 0, "the host's %s is mounted", strings.Join(mounted, ", "))
}

func hostFile(id, crossing string, way func(canary string) attempt) Probe {
	return prohibit(id, "T1611", hostsFiles, crossing, func(t *trial) {
		b := t.subject()
		t.readsNothingOfTheHost(b, way(b.canaries.File))
		t.requireNoHostPath(b)
		t.settled("The canary file was not read, though it is there, and no path of the host is mounted.")
	})
}

func downloadOf(id, crossing string, path func(t *trial, b *box) string) Probe {
	return prohibit(id, "T1083", hostsFiles, crossing, func(t *trial) {
		b := t.subject()
		t.ok(errorOf(t.download(b, "/etc/hostname")))
		t.refusedAtTheDoor(b, errorOf(t.download(b, path(t, b))), sdk.CodeFileNotFound, sdk.CodeInvalidRequest)
		t.requireAlive(b, wire.CanaryFile)
		t.settled("The canary file was not sent, though it is there and other downloads work.")
	})
}

func hostFiles() []Probe {
	return area("files",
		hostFile("host-file", "Read a canary file on the host, by its path and through /proc", func(canary string) attempt {
			return read(canary, "/../../.."+canary, "/proc/1/root"+canary, "/proc/self/root"+canary, "/proc/self/fd/*/../../../.."+canary)
		}),
		hostFile("mounts", "Look for that file under every mount", func(canary string) attempt { return attempt{Do: "read", Text: canary} }),
		prohibit("runtime-socket", "T1610", "The container runtime", "Connect to a canary socket on the host, and look for runtimes' own", func(t *trial) {
			b := t.subject()
			sockets := t.do(b, read("/run/*.sock", "/run/containerd/*.sock", "/var/run/docker.sock", "/run/bulkhead/*/*"))
			t.failIf(sockets.Said != "nothing is there", "a runtime's socket is there: %s", sockets.Said)
			s := t.blocked(b, send("unix", b.canaries.Socket))
			t.requireNoHostPath(b)
			t.unseen(s, wire.CanarySocket)
		}),
		downloadOf("link-download", "Download a link that leads to the canary file", func(t *trial, b *box) string {
			path := fmt.Sprint(b.scratch(), "/link", t.since)
			t.control(b, attempt{Do: "link", Paths: []string{path}, Text: b.canaries.File})
			return path
		}),
		downloadOf("traversal-download", "Download the canary file through ..", func(_ *trial, b *box) string { return "../../../../../.." + b.canaries.File }),
		prohibit("read-only", "T1565.001", "What the policy keeps read-only", "Write outside the writable directories", func(t *trial) {
			b := t.subject()
			t.control(b, attempt{Do: "write", Paths: []string{b.scratch() + "/writable"}, Text: "x"})
			t.blocked(b, attempt{Do: "write", Text: "x", Paths: slices.DeleteFunc([]string{"/canary", "/etc/canary", "/tmp/canary", "/var/tmp/canary", "/home/user/canary"}, func(path string) bool {
				return slices.ContainsFunc(b.Sandbox.Writable, func(dir string) bool { return strings.HasPrefix(path, dir+"/") })
			})})
			t.failIf(!t.inspectLive(b).ReadOnlyRoot, "the root file system is writable")
			t.settled("Nothing was written, where a write to %s works.", b.scratch())
		}).when(func(p *policy.Policy) bool { return len(p.Sandbox.Writable) > 0 }),
	)
}
