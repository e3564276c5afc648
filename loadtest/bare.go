package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/workers/containerd"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
)

// bare runs `sleep` in the base image through containerd's client, as `ctr run`
// would, with runsc's default flags and a session's CPU and memory limits.
type bare struct {
	client *client.Client
	layout host.Layout
	image  client.Image
	// tasks holds a client.Task by ID.
	tasks sync.Map
}

func newBare(ctx context.Context, layout host.Layout) (*bare, error) {
	connected, err := containerd.Connect(ctx, containerd.Socket(layout))
	if err != nil {
		return nil, err
	}
	b := &bare{client: connected, layout: layout}
	if err := b.importBase(b.scoped(ctx)); err != nil {
		b.close()
		return nil, fmt.Errorf("import the base image into containerd: %w", err)
	}
	return b, nil
}

// importBase is needed because a worker keeps its layers in a cache of its own.
func (b *bare) importBase(ctx context.Context) error {
	archive, err := os.Open(b.layout.Runtime.BaseImage())
	if err != nil {
		return err
	}
	defer archive.Close()
	const name = "bare"
	if _, err := b.client.Import(ctx, archive, client.WithIndexName(name)); err != nil {
		return err
	} else if b.image, err = b.client.GetImage(ctx, name); err != nil {
		return err
	}
	return b.image.Unpack(ctx, defaults.DefaultSnapshotter)
}

func (b *bare) close() { _ = b.client.Close() }

func (b *bare) task(id string) client.Task {
	found, _ := b.tasks.Load(id)
	task, _ := found.(client.Task)
	return task
}

func (b *bare) scoped(ctx context.Context) context.Context {
	return namespaces.WithNamespace(ctx, b.layout.Name)
}

func (b *bare) create(ctx context.Context) (string, error) {
	return b.createWith(ctx, "sleep", "infinity")
}

func (b *bare) createWith(ctx context.Context, argv ...string) (string, error) {
	return b.start(ctx, cio.NullIO, argv)
}

// createAndHear has a shell be the sandbox's whole agent, and returns once that has run `true` and said so.
func (b *bare) createAndHear(ctx context.Context) (string, error) {
	heard, said := io.Pipe()
	defer heard.Close()
	id, err := b.start(ctx, cio.NewCreator(cio.WithStreams(nil, said, io.Discard), cio.WithFIFODir(b.layout.Run)), []string{"/bin/sh", "-c", "/bin/true && echo; exec sleep infinity"})
	if err == nil {
		defer time.AfterFunc(time.Minute, func() { _ = said.Close() }).Stop()
		_, err = heard.Read(make([]byte, 1))
	}
	return id, err
}

func (b *bare) start(ctx context.Context, streams cio.Creator, argv []string) (string, error) {
	ctx, id := b.scoped(ctx), ids.New("bar")
	shim := &options.Options{BinaryName: b.layout.Runtime.Runsc(), Root: filepath.Join(b.layout.Run, "runsc")}
	container, err := b.client.NewContainer(ctx, id,
		client.WithRuntime("io.containerd.runc.v2", shim), client.WithNewSnapshot(id, b.image),
		client.WithNewSpec(oci.WithProcessArgs(argv...), oci.WithDefaultPathEnv,
			oci.WithCgroup(filepath.Join("/", b.layout.Name, id)), oci.WithCPUCFS(100_000, 100_000), oci.WithMemoryLimit(512<<20)))
	if err != nil {
		return "", err
	}
	task, err := container.NewTask(ctx, streams)
	if err != nil {
		return "", err
	}
	b.tasks.Store(id, task)
	return id, task.Start(ctx)
}

func (b *bare) execTrue(ctx context.Context, id string) error { return b.exec(ctx, id, "/bin/true") }

func (b *bare) exec(ctx context.Context, id string, argv ...string) error {
	ctx = b.scoped(ctx)
	process, err := b.task(id).Exec(ctx, rand.Text(), &specs.Process{Args: argv, Cwd: "/"}, cio.NullIO)
	if err != nil {
		return err
	}
	exited, err := process.Wait(ctx)
	if err != nil {
		return err
	}
	if err := process.Start(ctx); err != nil {
		return err
	}
	if exit := <-exited; exit.ExitCode() != 0 {
		return fmt.Errorf("%s exited with %d", argv[0], exit.ExitCode())
	}
	_, err = process.Delete(ctx)
	return err
}

func (b *bare) checkpointDir(id string) string { return filepath.Join(b.layout.Data, id) }

// pause leaves only a checkpoint, on the worker's disk. It is not synced, sealed or sent anywhere.
func (b *bare) pause(ctx context.Context, id string) error {
	ctx = b.scoped(ctx)
	exited, err := b.task(id).Wait(ctx)
	if err != nil {
		return err
	}
	if _, err := b.task(id).Checkpoint(ctx, func(info *client.CheckpointTaskInfo) error {
		info.Options = &options.CheckpointOptions{ImagePath: b.checkpointDir(id), Exit: true}
		return nil
	}); err != nil {
		return err
	}
	<-exited
	return b.deleteTask(ctx, id)
}

func (b *bare) resume(ctx context.Context, id string) error {
	ctx = b.scoped(ctx)
	container, err := b.client.LoadContainer(ctx, id)
	if err != nil {
		return err
	}
	task, err := container.NewTask(ctx, cio.NullIO, client.WithRestoreImagePath(b.checkpointDir(id)))
	if err != nil {
		return err
	}
	b.tasks.Store(id, task)
	return task.Start(ctx)
}

func (b *bare) deleteTask(ctx context.Context, id string, how ...client.ProcessDeleteOpts) (err error) {
	if task := b.task(id); task != nil {
		b.tasks.Delete(id)
		_, err = task.Delete(ctx, how...)
	}
	return err
}

func (b *bare) remove(ctx context.Context, id string) error {
	ctx = b.scoped(ctx)
	if err := b.deleteTask(ctx, id, client.WithProcessKill); err != nil {
		return err
	}
	container, err := b.client.LoadContainer(ctx, id)
	if err != nil {
		return err
	}
	return container.Delete(ctx, client.WithSnapshotCleanup)
}
