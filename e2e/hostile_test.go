package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// hostileDeployment has e2e/hostile for a guest agent.
func hostileDeployment(t *testing.T) *devproc.Dev {
	dev := must(devproc.New(program))(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(dev.Log())
		}
		assert.NoError(t, dev.Remove())
	})
	built, dir := dev.Layout().Runtime, t.TempDir()
	for _, path := range []string{built.Shim(), built.BaseImage(), built.Runsc()} {
		require.NoError(t, os.Symlink(path, filepath.Join(dir, filepath.Base(path))))
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "bulkhead-guest"), "./hostile")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	result := finish(t, build)
	require.Zero(t, result.status, result.stderr)
	dev.Config = "worker: {runtime_dir: " + dir + "}"
	require.NoError(t, dev.Start())
	return dev
}

// callEverything makes each kind of call that reaches the guest agent, all at once. None has a deadline of the client's
// but the streams, which may last as long as their session.
func (b box) callEverything(mood string) {
	ctx := b.t.Context()
	sip := func(open func(context.Context) (io.ReadCloser, error)) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		stream, err := open(ctx)
		if err == nil {
			_, _ = io.CopyN(io.Discard, stream, 8<<20)
			return stream.Close()
		} else if ctx.Err() != nil {
			return nil
		}
		return err
	}
	refused := map[string]func() error{
		"exec": func() error {
			return failure(b.client.Exec(ctx, b.ID, sdk.ExecRequest{Command: "true", TimeoutSeconds: 1}))
		},
		"cell": func() error {
			return failure(b.client.RunCode(ctx, b.ID, sdk.CodeRequest{Code: "1", TimeoutSeconds: 1}))
		},
		"contexts": func() error { return failure(sdk.Collect(b.client.ListContexts(ctx, b.ID))) },
		"stat":     func() error { return failure(b.files.Stat(ctx, "/tmp")) },
		"write":    func() error { return failure(b.files.Write(ctx, "/tmp/x", strings.NewReader("x"), 0)) },
	}
	if mood == "silent" {
		refused["download"] = func() error { return failure(b.files.Read(ctx, "/tmp/x")) }
	}
	for i := range 24 { // a listing is the largest answer that is held whole
		refused[fmt.Sprint("list ", i)] = func() error { return failure(sdk.Collect(b.files.List(ctx, "/tmp"))) }
	}
	streams := map[string]func(context.Context) (io.ReadCloser, error){
		"read":    func(ctx context.Context) (io.ReadCloser, error) { return b.files.Read(ctx, "/tmp/x") },
		"archive": func(ctx context.Context) (io.ReadCloser, error) { return b.files.ReadArchive(ctx, "/tmp") },
		"watch": func(ctx context.Context) (io.ReadCloser, error) {
			watcher, err := b.files.Watch(ctx, "/tmp", false)
			if err != nil {
				return nil, err
			}
			defer watcher.Close()
			return http.NoBody, failure(watcher.Next())
		},
	}
	blamesTheSandbox := func(call string, err error) {
		if problem, ok := errors.AsType[*sdk.Problem](err); assert.True(b.t, ok, "%s, %s: %v", mood, call, err) {
			assert.Equal(b.t, sdk.CodeSandboxError, problem.Code, "%s, %s: %.300s", mood, call, problem.Detail)
			assert.Less(b.t, len(problem.Detail), 6000)
		}
	}
	var calls sync.WaitGroup
	for name, call := range refused {
		calls.Go(func() { blamesTheSandbox(name, call()) })
	}
	for name, open := range streams {
		calls.Go(func() {
			if err := sip(open); err != nil {
				blamesTheSandbox(name, err)
			}
		})
	}
	calls.Wait()
}

func TestAHostileGuestAgentHarmsOnlyItsSession(t *testing.T) {
	dev := hostileDeployment(t)
	victim, bystander := newCompany(t, dev, sdk.Quota{}), newCompany(t, dev, sdk.Quota{})
	neighbour := newBoxOn(t, bystander.backend, sdk.SessionRequest{})
	before := statusKiB(t, dev.PID(), "VmHWM")

	var watching, suffering sync.WaitGroup
	var served atomic.Int64
	calm, stop := context.WithCancel(t.Context())
	watching.Go(func() {
		for ; calm.Err() == nil; time.Sleep(500 * time.Millisecond) {
			result, err := bystander.backend.Exec(t.Context(), neighbour.ID, sdk.ExecRequest{Argv: []string{"echo", "well"}})
			if assert.NoError(t, err) && assert.Equal(t, "well\n", result.Stdout) {
				served.Add(1)
			}
		}
	})
	var boxes []box
	for _, mood := range []string{
		"silent", "slow", "endless display", "endless results", "tiny frames", "endless text", "endless list", "endless depth", "endless headers",
		"endless interim", "endless error", "huge gaps", "huge frame", "huge length", "upgrade", "redirect", "false refusal", "false exit",
		"cut short", "short length", "not HTTP", "noise",
	} {
		b := newBoxOn(t, victim.backend, sdk.SessionRequest{})
		b.write("/tmp/mood", mood)
		boxes = append(boxes, b)
		suffering.Go(func() { b.callEverything(mood) })
	}
	over := make(chan struct{})
	go func() { suffering.Wait(); close(over) }()
	select {
	case <-over:
	case <-time.After(150 * time.Second):
		t.Error("a call is still waiting for the agent")
	}
	stop()
	watching.Wait()
	assert.Positive(t, served.Load())
	grown := statusKiB(t, dev.PID(), "VmHWM") - before
	t.Logf("the daemon grew by %d MiB", grown>>10)
	assert.Less(t, grown, 400<<10)

	// Ending a session needs nothing of its agent, and the log is whole.
	for _, b := range boxes {
		require.NoError(t, victim.backend.DeleteSession(t.Context(), b.ID))
		requireNoTraces(t, dev, b.ID)
	}
	<-over
	assert.NotContains(t, dev.Log(), "panic")
	assert.Len(t, records(t, victim.owner, sdk.RecordFilter{Types: []string{sdk.RecordSessionSeal}}), len(boxes))
}
