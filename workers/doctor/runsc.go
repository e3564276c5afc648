package doctor

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

func runscCheck(path string) check {
	return check{
		name: "gVisor", remedy: "Install a current release, or run `make build`, which builds the pinned one.",
		run: func(ctx context.Context) (string, error) { return checkRunsc(ctx, path) },
	}
}

func checkRunsc(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	flags, err := exec.CommandContext(ctx, path, "flags").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s flags: %w", path, err)
	}
	has := func(flag string) bool { return regexp.MustCompile(`(?m)^\s*--?` + flag + `\b`).Match(flags) }
	for _, flag := range sandbox.RequiredFlags {
		if !has(flag) {
			return "", fmt.Errorf("%s is too old: it has no --%s", path, flag)
		}
	}
	if points, err := exec.CommandContext(ctx, path, "trace", "metadata").Output(); err != nil {
		return "", fmt.Errorf("%s trace metadata: %w", path, err)
	} else if !bytes.Contains(points, []byte(trace.ParentField)) {
		return "", fmt.Errorf("%s is too old: its trace has no %s", path, trace.ParentField)
	}
	if has("sidecar-release-enforcement-policy") {
		if _, err := os.Stat(filepath.Join(filepath.Dir(path), "gvisor-bin", "gvisor_sentry")); err != nil {
			return "", fmt.Errorf("%s is incomplete: %w", path, err)
		}
	}
	return host.RunscVersion(ctx, path) + " at " + path, nil
}
