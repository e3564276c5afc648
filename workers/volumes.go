package workers

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// orderlyEnds are those after which what a sandbox wrote to its volumes is kept.
var orderlyEnds = []string{wire.EndDeleted, wire.EndTimeout, wire.EndIdle, wire.EndTaskEnded, wire.EndSuspended, wire.EndShutdown, wire.EndDrained}

func (s *session) writtenVolumes() (ids []string) {
	for _, volume := range s.spec.Volumes {
		if !volume.ReadOnly {
			ids = append(ids, volume.ID)
		}
	}
	return ids
}

// lastVolumes outlasts a restart of the worker, so that a crash in mid-upload loses nothing.
func (s *session) lastVolumes() string { return filepath.Join(s.dir(), "volumes") }

// checkpointVolumes is the last use of a sandbox whose session has ended.
func (s *session) checkpointVolumes() {
	if s.writtenVolumes() == nil || !slices.Contains(orderlyEnds, s.end().Reason) || (!isClosed(s.running) && !s.adopted) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), wire.CaptureTimeout)
	defer cancel()
	partial := s.lastVolumes() + ".partial"
	err := cmp.Or(os.RemoveAll(partial), s.checkpoint(ctx, partial, s.writtenVolumes()))
	if err == nil {
		err = os.Rename(partial, s.lastVolumes())
	}
	if err != nil {
		s.worker.Log.Error("a session's last writes to its volumes are lost", "session", s.ref.SessionID, "error", err)
	}
}

// saveVolumes goes on until the server has them, or refuses them. Until then the session is not gone, so no other can write them.
func (s *session) saveVolumes() {
	if _, err := os.Stat(s.lastVolumes()); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), wire.CaptureTimeout)
	defer cancel()
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		parts, err := s.store(ctx, s.lastVolumes(), s.writtenVolumes())
		if err == nil {
			err = s.worker.lanes[tunnel.Data].call(ctx, "/volumes", wire.SavedVolumes{Ref: s.ref, Parts: parts}, nil)
		}
		if err == nil {
			return
		} else if ctx.Err() != nil || wire.HasCode(err, wire.CodeForbidden) || wire.HasCode(err, wire.CodeRevoked) {
			s.worker.Log.Error("a session's last writes to its volumes are lost", "session", s.ref.SessionID, "error", err)
			return
		}
		time.Sleep(pause)
	}
}
