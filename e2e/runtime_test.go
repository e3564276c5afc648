package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
	"github.com/bulkhead-sandbox/bulkhead/workers/trace"
)

// bench drives a deployment's containerd as its worker would, with no server.
type bench struct {
	*sandbox.Runtime
	t     *testing.T
	dev   *deployment
	image *images.Image
	from  sandbox.Restore
}

func newBench(t *testing.T) bench {
	dev := ownDeployment(t, "", "")
	connected := must(containerd.Connect(t.Context(), containerd.Socket(dev.Layout())))(t)
	runtime := must(sandbox.NewRuntime(connected, dev.Layout()))(t)
	runtime.ShareShims = true
	t.Cleanup(func() {
		_ = connected.Close()
		eventually(t, "no shim is left", func() bool { return len(must(os.ReadDir(filepath.Join(dev.Layout().Run, "shims")))(t)) == 0 })
	})
	cache := images.Config{Dir: filepath.Join(dev.Layout().Data, "layers"), CacheBytes: 1 << 40, MaxImageBytes: 1 << 40, Log: slog.Default()}
	return bench{runtime, t, dev, must(images.Open(t.Context(), cache, dev.Layout().Runtime.BaseImage(), must(runtime.OwnFiles())(t)))(t).Base, sandbox.Restore{}}
}

// create is cancelled at the first step for which stop is true.
func (b bench) create(name sandbox.Name, stop func(step string) bool) (*sandbox.Sandbox, error) {
	ctx, cancel := context.WithCancel(b.t.Context())
	defer cancel()
	sink, err := trace.Listen(trace.Config{Socket: b.TraceSocket(name.ID), Record: func(wire.Record) {}, Ended: func() {}})
	if err != nil {
		return nil, err
	}
	defer sink.Close()
	return b.Create(ctx, sandbox.Spec{
		Name: name, Image: b.image, Limits: wire.Limits{MilliCPUs: 1000, MemoryMiB: 128, DiskMiB: 16, Processes: 32},
		Restore: b.from, AwaitGateway: func(context.Context) error { return nil },
		OnStep: func(step string) {
			if stop != nil && stop(step) {
				cancel()
			}
		},
	})
}

func TestCancelACreateAtEachStep(t *testing.T) {
	b, steps := newBench(t), 0
	for finished := false; !finished; steps++ {
		name, passed := sandbox.Name{TenantID: ids.New("ten"), ID: ids.New("ses")}, 0
		_, err := b.create(name, func(string) bool { passed++; return passed > steps })
		require.NoError(t, b.Destroy(t.Context(), name))
		if finished = err == nil; !finished {
			require.ErrorIs(t, err, context.Canceled)
		}
		requireNoTraces(t, b.dev.Dev, name.ID)
	}
	assert.Greater(t, steps, 8)
}

func TestTheAgentSaysWhenItIsReadyToASocketThatThenCloses(t *testing.T) {
	b, name := newBench(t), sandbox.Name{TenantID: ids.New("ten"), ID: ids.New("ses")}
	defer func() { require.NoError(t, b.Destroy(t.Context(), name)) }()
	socket := regexp.MustCompile(fmt.Sprintf(`:%04X \S+ \S+ \S+:(\S+)`, wire.AgentPort))
	// queued is empty if there is no socket.
	queued := func() string {
		var table []byte
		require.NoError(t, b.InGateway(name.ID, func() (err error) { table, err = os.ReadFile("/proc/thread-self/net/udp"); return err }))
		return append(socket.FindStringSubmatch(string(table)), "", "")[1]
	}
	heard := false
	must(b.create(name, func(step string) bool {
		if step == "read the guest's limits back" {
			eventually(t, "the agent has spoken", func() bool { return strings.Trim(queued(), "0") != "" })
			heard = true
		}
		return false
	}))(t)
	assert.True(t, heard)
	assert.Empty(t, queued(), "a workload could write to the worker")
}

// shimOf is the parent of a sandbox's processes.
func shimOf(t *testing.T, dev *devproc.Dev, id string) int {
	sentry := regexp.MustCompile(`process (\S+) in \S*: "runsc-sandbox`).FindStringSubmatch(strings.Join(traces(dev, id), "\n"))
	require.NotNil(t, sentry)
	return host.ParentOf(sentry[1])
}

func TestASharedShimOutlastsItsFirstSandbox(t *testing.T) {
	b, tenant := newBench(t), ids.New("ten")
	first, second, foreign := sandbox.Name{TenantID: tenant, ID: ids.New("ses")}, sandbox.Name{TenantID: tenant, ID: ids.New("ses")}, sandbox.Name{TenantID: ids.New("ten"), ID: ids.New("ses")}
	must(b.create(first, nil))(t)
	survivor := must(b.create(second, nil))(t)
	must(b.create(foreign, nil))(t)
	shim := shimOf(t, b.dev.Dev, first.ID)
	require.Equal(t, shim, shimOf(t, b.dev.Dev, second.ID))
	require.NotEqual(t, shim, shimOf(t, b.dev.Dev, foreign.ID))
	require.NoError(t, errors.Join(b.Destroy(t.Context(), first), b.Destroy(t.Context(), foreign)))
	requireNoTraces(t, b.dev.Dev, first.ID)

	// A resume has the same name, and the clearing up after this one looks for processes by it.
	require.ErrorIs(t, failure(b.create(first, func(step string) bool { return step == "create the network and the task" })), context.Canceled)
	require.NoError(t, b.Destroy(t.Context(), first))
	must(b.create(first, nil))(t) // the next joins the same shim as this one
	restoring, cut := b, sandbox.Name{TenantID: tenant, ID: ids.New("ses")}
	restoring.from.Memory = t.TempDir()
	for _, last := range []string{"start the task", "none, but there is nothing to restore"} {
		require.Error(t, failure(restoring.create(cut, func(step string) bool { return step == last })))
		require.NoError(t, b.Destroy(t.Context(), cut), last)
		requireNoTraces(t, b.dev.Dev, cut.ID)
	}
	require.NoError(t, b.Destroy(t.Context(), first))
	require.NoError(t, survivor.SetState(t.Context(), sandbox.Paused))
	require.Equal(t, shim, shimOf(t, b.dev.Dev, second.ID))
	require.NoError(t, b.Destroy(t.Context(), second))

	var churn errgroup.Group
	for range 2 {
		churn.Go(func() (err error) {
			for i := 0; i < 6 && err == nil; i++ {
				name := sandbox.Name{TenantID: tenant, ID: ids.New("ses")}
				err = errors.Join(failure(b.create(name, nil)), b.Destroy(t.Context(), name))
			}
			return err
		})
	}
	require.NoError(t, churn.Wait())
}

func TestADeadShimEndsOnlyItsOwnSessions(t *testing.T) {
	c, bystander := staff(t, shared), newBox(t, sdk.SessionRequest{})
	first, second := newBoxOn(t, c.backend, sdk.SessionRequest{}), newBoxOn(t, c.backend, sdk.SessionRequest{})
	require.NoError(t, syscall.Kill(shimOf(t, shared, second.ID), syscall.SIGKILL))
	for _, b := range []box{first, second} {
		eventually(t, "it has ended", func() bool { return b.current().EndedAt != nil })
		requireNoTraces(t, shared, b.ID)
	}
	assert.Equal(t, "on", bystander.sh("echo on"))
	assert.Equal(t, "anew", newBoxOn(t, c.backend, sdk.SessionRequest{}).sh("echo anew"))
}
