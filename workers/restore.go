package workers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/bulkhead-sandbox/bulkhead/internal/checkpoint"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/process"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

// gather fetches all that the sandbox starts from. Every checksum has passed before anything is started.
func (s *session) gather() (from sandbox.Restore, release func(), _ *wire.End) {
	ctx, cancel := s.worker.withFetchTimeout(s.ctx)
	defer cancel()
	image, err := s.worker.images.Get(ctx, s.spec.TenantID, s.spec.Image, s.spec.User)
	if unsuitable, ok := errors.AsType[images.UnsuitableError](err); ok {
		return from, func() {}, &wire.End{Reason: wire.EndInvalidSetup, Detail: unsuitable.Error()}
	} else if err != nil {
		return from, func() {}, &wire.End{Reason: wire.EndStartFailed, Code: wire.CodeImageUnavailable, Detail: fmt.Sprintf("the image cannot be used: %.1000s", err)}
	}
	s.image = image
	volumes, snapshot := s.worker.states.fresh(), s.worker.states.fresh()
	if s.spec.Restore != nil {
		snapshot = s.worker.states.of(s.spec.Restore.SnapshotID)
		err = s.gatherSnapshot(ctx, snapshot, &from)
	}
	release = func() { volumes.release(); snapshot.release() }
	if err == nil {
		err = s.gatherVolumes(ctx, volumes, &from)
	}
	switch {
	case err == nil:
		return from, release, nil
	case wire.HasCode(err, wire.CodeCorrupt):
		return from, release, &wire.End{Reason: wire.EndStartFailed, Code: wire.CodeCorrupt, Detail: err.Error()}
	case errors.Is(err, syscall.ENOSPC):
		return from, release, &wire.End{Reason: wire.EndStartFailed, Code: wire.CodeDiskFull, Detail: "the worker's disk has no room for its stored state"}
	default:
		return from, release, &wire.End{Reason: wire.EndStartFailed, Detail: fmt.Sprintf("its stored state could not be fetched: %.500s", err)}
	}
}

func (s *session) fetchPart(ctx context.Context, into *state, part string) (string, error) {
	return into.part(ctx, part, func(dir string) error {
		body, err := serverBlobs{s.worker}.get(ctx, statePath(s.ref, part))
		if err != nil {
			return err
		}
		defer body.Close()
		return checkpoint.Unpack(body, dir)
	})
}

func (s *session) gatherSnapshot(ctx context.Context, into *state, from *sandbox.Restore) error {
	disk, err := s.fetchPart(ctx, into, wire.PartDisk)
	if err != nil {
		return err
	}
	var env map[string]string
	saved, err := os.ReadFile(filepath.Join(disk, envName))
	if err := cmp.Or(err, json.Unmarshal(saved, &env)); err != nil {
		return err
	} else if env != nil {
		maps.Copy(env, s.spec.Env)
		s.spec.Env = env
	}
	if from.Disks = []string{disk}; !s.spec.Restore.Memory {
		return nil
	} else if from.Memory, err = s.fetchPart(ctx, into, wire.PartMemory); err != nil {
		return err
	}
	return process.Load(filepath.Join(from.Memory, processesDir), filepath.Join(s.dir(), processesDir))
}

func (s *session) gatherVolumes(ctx context.Context, into *state, from *sandbox.Restore) error {
	for _, volume := range s.spec.Volumes {
		if volume.ReadOnly && from.Memory != "" {
			continue // it is in the memory, as it was
		}
		dir, err := s.fetchPart(ctx, into, volume.ID)
		if err != nil {
			return err
		} else if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
			continue // it has never been saved
		} else if err := checkpoint.Move(dir, volume.Path); err != nil {
			return err
		}
		from.Disks = append(from.Disks, dir)
	}
	return nil
}
