package workers

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/checkpoint"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/host"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

const (
	// drainTime is how long requests in flight can delay a checkpoint. In a restored sandbox, they are broken.
	drainTime = 2 * time.Second
	// envName is beside the files, so that the environment is sealed with them.
	envName      = "env.json"
	processesDir = "processes"
)

// serveCapture stores parts of a sandbox's state. It is the server that makes anything of them.
func (w *worker) serveCapture(r *http.Request, capture wire.Capture) (*wire.Captured, error) {
	s, err := w.session(capture.Assignment.Ref)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), wire.CaptureTimeout)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if _, wait := s.idleLeft(); capture.OnlyIfIdle && wait > 0 {
		return nil, wire.Errorf(wire.CodeConflict, "the session is no longer idle")
	}
	select { // one at a time, which bounds the room that they take
	case s.capturing <- struct{}{}:
		defer func() { <-s.capturing }()
	case <-ctx.Done():
		return nil, cmp.Or(context.Cause(s.ctx), ctx.Err())
	}
	state := w.states.fresh()
	defer state.release()
	captured, err := s.capture(ctx, capture, state.dir)
	if err == nil {
		captured.Parts, err = s.store(ctx, state.dir, capture.Parts)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(s.ctx), s.explainCapture(err))
	} else if capture.KeepAs != "" {
		w.states.keep(state, capture.KeepAs, capture.Parts)
	}
	return captured, nil
}

func (s *session) capture(ctx context.Context, capture wire.Capture, dir string) (*wire.Captured, error) {
	parts, captured := capture.Parts, &wire.Captured{}
	if slices.Contains(parts, wire.PartLayer) {
		parts = []string{wire.PartDisk}
	}
	memory := slices.Contains(parts, wire.PartMemory)
	if memory {
		s.egress.drain(ctx)
	}
	err := s.whilePaused(ctx, func() error {
		s.apply(capture.Assignment)
		if err := s.checkpoint(ctx, dir, parts); err != nil || !slices.Contains(parts, wire.PartDisk) {
			return err
		}
		env, _ := json.Marshal(s.spec.Env)
		err := os.WriteFile(filepath.Join(dir, wire.PartDisk, envName), env, 0o600)
		if memory && err == nil {
			captured.Names, captured.CalledOut = s.egress.names(), s.adopted || s.egress.used.Load()
			captured.Processes, err = s.processes.Save(filepath.Join(dir, wire.PartMemory, processesDir))
		}
		return err
	})
	if err == nil && capture.Assignment.Want == wire.WantHold {
		// After the pause, the server takes no more records of this sandbox for granted.
		s.trace.Drain()
		err = s.journal.ship(wire.Report{})
	}
	return captured, err
}

// whilePaused has the session's own goroutine do work, so that nothing thaws the sandbox meanwhile.
func (s *session) whilePaused(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	select {
	case s.jobs <- func() { result <- work() }:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) checkpoint(ctx context.Context, dir string, parts []string) error {
	w := s.worker
	needed := w.runtime.DiskUsed(s.sandboxID())
	if _, memory, _ := w.runtime.Usage(s.sandboxID()); slices.Contains(parts, wire.PartMemory) {
		needed += memory
	}
	free, err := host.FreeDiskMiB(w.Layout.Data)
	switch {
	case err != nil:
		return err
	case w.halted.Load() != nil:
		return wire.Errorf(wire.CodeQuarantined, "the worker is halted")
	case !isClosed(s.running) && !s.adopted:
		return wire.Errorf(wire.CodeConflict, "the session is still starting")
	case free-needed>>20 < w.MinFreeDiskMiB:
		return wire.Errorf(wire.CodeDiskFull, "the worker's disk has no room for a checkpoint of %d MiB", needed>>20)
	}
	return w.runtime.Checkpoint(ctx, s.box, s.sandboxSpec(), dir, parts)
}

func (s *session) explainCapture(err error) error {
	switch {
	case wire.IsReported(err):
		return err
	case errors.Is(err, sandbox.ErrMayRun):
		return wire.Errorf(wire.CodeConflict, "%v", err)
	case strings.Contains(err.Error(), "no space left"):
		return wire.Errorf(wire.CodeDiskFull, "the worker's disk filled up during the checkpoint")
	}
	s.worker.Log.Warn("cannot capture a sandbox", "session", s.ref.SessionID, "error", err)
	return wire.Errorf(wire.CodeUnavailable, "the sandbox's state could not be stored; the worker's log has the cause")
}

// store sends each part to the server, which seals it.
func (s *session) store(ctx context.Context, dir string, parts []string) ([]wire.Stored, error) {
	stored := make([]wire.Stored, len(parts))
	uploads, ctx := errgroup.WithContext(ctx)
	for i, part := range parts {
		uploads.Go(func() (err error) {
			stored[i], err = serverBlobs{s.worker}.put(ctx, statePath(s.ref, part), func(w io.Writer) error {
				buffered := bufio.NewWriterSize(w, 256<<10)
				if part == wire.PartLayer {
					return cmp.Or(s.writeLayer(buffered, filepath.Join(dir, wire.PartDisk)), buffered.Flush())
				}
				return cmp.Or(checkpoint.Pack(buffered, filepath.Join(dir, part)), buffered.Flush())
			})
			return err
		})
	}
	return stored, uploads.Wait()
}

func (s *session) writeLayer(w io.Writer, dir string) error {
	disk, err := checkpoint.Open(dir)
	if err != nil {
		return err
	}
	defer disk.Close()
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	if err = cmp.Or(disk.WriteLayer(compressed, 2*s.spec.Limits.DiskMiB<<20), compressed.Close()); errors.Is(err, checkpoint.ErrTooLarge) {
		return wire.Errorf(wire.CodeDiskFull, "%v", err)
	} else if errors.Is(err, checkpoint.ErrWhiteout) {
		return wire.Errorf(wire.CodeInvalid, "%v", err)
	}
	return err
}
