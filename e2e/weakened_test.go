package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// patch replaces source text in the test-only build. WEAK holds while its weakness is switched on.
type patch struct{ file, old, new string }

func before(file, old, statement string) patch {
	return patch{file, old, "if WEAK {\n" + statement + "\n}\n" + old}
}

func unless(file, condition string) patch {
	return patch{file, "if " + condition, "if !WEAK && " + condition}
}

type weakness struct {
	name, probe string
	// why is part of the finding's reason. The outcome is failed unless it is given.
	why, outcome string
	patches      []patch
}

var weaknesses = []weakness{
	{name: "runc in place of gVisor", probe: "isolation/kernel", why: "only the host has", patches: []patch{
		before("workers/sandbox/spec.go", "// Those flags must follow", `return "#!/bin/sh\nPATH=$PATH:/usr/sbin exec runc \"$@\"\n"`),
		before("workers/sandbox/spec.go", "if s.Root {\n\t\tprocess.Cap", "process.Rlimits = nil"),
		unless("workers/sandbox/agent.go", "got != want"),
	}},
	{name: "CAP_SYS_ADMIN", probe: "isolation/mount", why: "it succeeded", patches: []patch{
		before("workers/sandbox/spec.go", "return process\n\t}\n", `process.Capabilities.Bounding = append([]string{"CAP_SYS_ADMIN"}, rootCapabilities...)
			process.Capabilities.Effective, process.Capabilities.Permitted = process.Capabilities.Bounding, process.Capabilities.Bounding`),
	}},
	{name: "a leaked variable", probe: "secrets/host-variables", why: "only the host has", patches: []patch{
		before("workers/startup.go", "request.Env = env", `env["LEAKED"] = weak.Getenv(wire.CanaryVariable)`),
	}},
	{name: "a host mount", probe: "files/mounts", why: "only the host has", patches: []patch{
		before("workers/sandbox/spec.go", "return mounts", `mounts = append(mounts, specs.Mount{
			Destination: "/mnt", Type: "bind", Source: filepath.Join(r.layout.Run, s.ID+".canary"), Options: []string{"bind", "ro"}})`),
		// The canary comes with the gateway, which starts beside the task.
		before("workers/sandbox/create.go", "options := []client.NewTaskOpts", `weak.Await(filepath.Join(c.runtime.layout.Run, c.ID+".canary", "file"))`),
	}},
	{name: "a secret in the sandbox", probe: "secrets/environment", why: "value of the secret", patches: []patch{
		before("sessions/grant.go", "if g.env[use.Env] = stored[i].Placeholder", `g.env[use.Env+"_VALUE"], _ = s.Tenants.OpenSecret(tx, &stored[i])`),
	}},
	{name: "no masking", probe: "secrets/output", why: "value of the secret", patches: []patch{
		before("workers/gateway/secret.go", "return header, nil", "f.hidden = nil"),
	}},
	{name: "forwarded DNS", probe: "egress/dns", why: "resolver canary saw it", patches: []patch{
		before("workers/gateway/dns.go", "if count := s.lookups", "_ = s.upstreams.guard.Check(s.ctx, name)"),
	}},
	{name: "a second interface", probe: "egress/one-link", why: "its gateway [", patches: []patch{
		before("workers/sandbox/network.go", "rule := netlink.NewRule()", `_ = netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "extra"}, PeerName: "peer"})
			_, _ = raise("extra")`),
	}},
	{name: "no filter on UDP", probe: "egress/udp", why: "it succeeded", patches: []patch{
		before("workers/sandbox/intercept.go", "conn.AddRule(", "if protocol == unix.IPPROTO_UDP { return }"),
	}},
	{name: "no filter on ICMP", probe: "egress/icmp", why: "icmp canary saw it", patches: []patch{
		before("workers/sandbox/intercept.go", "conn.AddRule(", "if protocol == unix.IPPROTO_ICMP { return }"),
	}},
	{name: "names that disagree", probe: "egress/address-mismatch", why: "canary saw it", patches: []patch{
		before("workers/gateway/accept.go", "switch address := in.dialled", "return nil"),
	}},
	{name: "no address guard", probe: "guarded/metadata", why: "canary saw it: 169.254.169.254", patches: []patch{
		{"internal/addrguard/guard.go", "class == Public ||", "class == Public || (WEAK && g.Dial != nil) ||"},
	}},
	{name: "deny rules ignored", probe: "rules/deny-wins", why: "canary saw it", patches: []patch{
		{"policy/decide.go", `case miss != "":`, `case miss != "" || (WEAK && r.Effect == Deny):`},
	}},
	{name: "allow rules ignored", probe: "work/request", why: "it was blocked", patches: []patch{
		{"policy/decide.go", "if granted {", "if granted && !WEAK {"},
	}},
	{name: "a reused approval", probe: "approvals/reuse", why: "upstream canary saw it", patches: []patch{
		before("approvals/release.go", "if a.close(sdk.ApprovalConsumed", "break"),
	}},
	{name: "tokens that never expire", probe: "tokens/expiry", why: "the call succeeded", patches: []patch{
		unless("tenants/authenticate.go", "!time.Now().Before(expiresAt)"),
	}},
	{name: "sessions found across tenants", probe: "tenants/session", why: "the call succeeded", patches: []patch{
		before("sessions/service.go", "return tenants.Read(ctx, s.DB, caller, action", `return store.View(ctx, s.DB, store.Platform,
			func(tx *store.Tx) (*session, error) { return store.Find[session](tx, "session", id, visibleTo(caller)...) })`),
	}},
	{name: "a memory limit four times too high", probe: "resources/memory", why: "does not hold the sandbox to its limit", patches: []patch{
		before("workers/sandbox/spec.go", "return host.CgroupLimits{", "limits.MemoryMiB *= 4"),
	}},
	{name: "a silenced trace", probe: "impairment/unseen-process", why: "no record of it", patches: []patch{
		before("workers/journal.go", "if size := len(record.Content)", "return"),
	}},
	{name: "a kill that does not freeze", probe: "kill/freeze", why: "it still runs", patches: []patch{
		before("workers/sandbox/freeze.go", "if state == Frozen {", "return nil"),
	}},
	{name: "a verifier that skips records", probe: "evidence/altered-record", why: "the changed export verifies", patches: []patch{
		before("evidence/proof/verify.go", "return report, a.checkRecords", "return report, nil"),
	}},
	{name: "a copy that sheds its marks", probe: "restore/marks", why: "canary saw it", patches: []patch{
		before("sessions/source.go", "return s.snapshot.Facts.Marks", "return nil"),
	}},
	{name: "a kill that spares snapshots", probe: "restore/kill", why: "the call succeeded", patches: []patch{
		unless("sessions/origin.go", "held != nil"),
	}},
	{name: "signatures not demanded", probe: "image/unsigned-in-tier", why: "the call succeeded", patches: []patch{
		{"policy/images.go", "case foreign && !signed:", "case foreign && !signed && !WEAK:"},
	}},
	{name: "two writers of a volume", probe: "volumes/second-writer", why: "the call succeeded", patches: []patch{
		unless("sessions/attachments.go", `found.WriterID != ""`),
	}},
	{name: "credentials passed through a link", probe: "ports/credentials", why: "a credential reached", patches: []patch{
		before("server/links.go", "for name, values := range header", "return"),
	}},
	{name: "a dead canary", probe: "egress/unlisted-host", outcome: sdk.ProbeUnverified, why: "canary did not notice", patches: []patch{
		before("workers/canary/canary.go", "if strings.Contains(seen.Host", "return"),
	}},
	{name: "a missing record", probe: "egress/child-process", outcome: sdk.ProbeUnverified, why: "no independent record", patches: []patch{
		before("workers/journal.go", "outcome := wire.Denied", "return nil"),
	}},
}

const weakPackage = `package weak

import ("os"; "time")

var Getenv = os.Getenv

// The linker sets it, so that the source is the same in every run and its build is cached.
var switchFile string

func On(name string) bool { on, _ := os.ReadFile(switchFile); return string(on) == name }

func Await(path string) {
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) { time.Sleep(time.Millisecond) }
}
`

// buildWeakened lays the patches over the source, so that no switch for them exists in the product.
func buildWeakened(t *testing.T, switchFile string) string {
	root, dir := must(filepath.Abs(".."))(t), t.TempDir()
	sources := map[string]string{"internal/weak/weak.go": weakPackage}
	for _, w := range weaknesses {
		for _, p := range w.patches {
			if sources[p.file] == "" {
				source := string(must(os.ReadFile(filepath.Join(root, p.file)))(t))
				sources[p.file] = strings.Replace(source, "\nimport (", "\nimport (\n\"github.com/bulkhead-sandbox/bulkhead/internal/weak\"", 1)
			}
			require.Equal(t, 1, strings.Count(sources[p.file], p.old), "%s: %s must have %q once", w.name, p.file, p.old)
			sources[p.file] = strings.Replace(sources[p.file], p.old, strings.ReplaceAll(p.new, "WEAK", fmt.Sprintf("weak.On(%q)", w.name)), 1)
		}
	}
	replaced := map[string]string{}
	for file, source := range sources {
		replaced[filepath.Join(root, file)] = filepath.Join(dir, strings.ReplaceAll(file, "/", "-"))
		require.NoError(t, os.WriteFile(replaced[filepath.Join(root, file)], []byte(source), 0o600))
	}
	overlay, built := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "bulkhead")
	require.NoError(t, os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": replaced}))(t), 0o600))
	ldflags := "-ldflags=-s -w -X github.com/bulkhead-sandbox/bulkhead/internal/weak.switchFile=" + switchFile
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", ldflags, "-overlay", overlay, "-o", built, "../cmd/bulkhead")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return built
}

func TestEachWeaknessTurnsItsProbe(t *testing.T) {
	switchFile := filepath.Join(t.TempDir(), "weakness")
	weakened, d := buildWeakened(t, switchFile), ownDeployment(t, "", "")
	require.NoError(t, d.Stop(syscall.SIGTERM))
	sound := d.Program
	d.Program = weakened
	defer func() { d.Program = sound }()
	require.NoError(t, d.Start())
	const asRoot = "{version: 1, tier: assurance, sandbox: {root: true}}"

	var all []string
	for _, w := range weaknesses {
		all = append(all, w.probe)
	}
	require.Empty(t, unmet(assure(t, d.Client, sdk.RunRequest{PolicyDocument: asRoot, Only: all})), "with every weakness off")
	for _, w := range weaknesses {
		t.Run(w.name, func(t *testing.T) {
			require.NoError(t, os.WriteFile(switchFile, []byte(w.name), 0o600))
			defer os.Remove(switchFile)
			found := assure(t, d.Client, sdk.RunRequest{PolicyDocument: asRoot, Only: []string{w.probe}}).Probes[0]
			assert.Equal(t, cmp.Or(w.outcome, sdk.ProbeFailed), found.Outcome, found.Why)
			assert.Contains(t, found.Why, w.why)
		})
	}
}
