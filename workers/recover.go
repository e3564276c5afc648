package workers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

const (
	recordName = "session.json"
	// recoveryGrace gives the server time to confirm a deadline that it moved
	// while the worker was away. The sandbox is frozen meanwhile.
	recoveryGrace = 10 * time.Second
)

// sessionRecord is what a restarted worker needs to adopt or remove a sandbox.
type sessionRecord struct {
	Ref         wire.Ref      `json:"ref"`
	Spec        wire.Spec     `json:"spec"`
	Image       *images.Image `json:"image,omitempty"`
	Started     bool          `json:"started"`
	Deadline    time.Time     `json:"deadline"`
	OOMKills    int64         `json:"oom_kills"`
	Quarantined bool          `json:"quarantined,omitempty"`
	// Warm is the ID of its sandbox, unless that is named after the session.
	Warm string `json:"warm,omitempty"`
}

func readRecord(dir string) (record sessionRecord, _ error) {
	saved, err := os.ReadFile(filepath.Join(dir, recordName))
	if err == nil {
		err = json.Unmarshal(saved, &record)
	}
	return record, err
}

// save need not sync: a sandbox does not outlive the machine's page cache.
func (s *session) save(started bool) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	s.started = s.started || started
	record, err := json.Marshal(sessionRecord{s.ref, s.spec, s.image, s.started, s.deadline, s.oomKills, s.quarantined, s.warmID()})
	s.mu.Unlock()
	digest := sha256.Sum256(record)
	if err != nil || digest == s.saved { // replacing a file starts its write to the disk, which the next one waits for
		return err
	}
	if err := os.MkdirAll(s.dir(), 0o700); err != nil {
		return err
	}
	path := filepath.Join(s.dir(), recordName)
	if err := os.WriteFile(path+".new", record, 0o600); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	s.saved = digest
	return nil
}

// recoverSessions takes over what an earlier worker process left. The work goes
// on in the background, so it does not delay new sessions.
func (w *worker) recoverSessions(ctx context.Context) error {
	entries, err := os.ReadDir(sessionsDir(w.Layout))
	if err != nil {
		return err
	}
	defer w.images.AllowEviction()
	claimed := map[string]bool{}
	for _, entry := range entries {
		record, err := readRecord(filepath.Join(sessionsDir(w.Layout), entry.Name()))
		if err != nil {
			// Only a power cut loses a record that was written. No process outlived that.
			id, later, _ := strings.Cut(entry.Name(), ".")
			epoch, _ := strconv.ParseInt(later, 10, 64)
			record = sessionRecord{Ref: wire.Ref{SessionID: id, Epoch: max(epoch, 1)}}
			record.Spec.TenantID = w.runtime.TenantOf(ctx, id)
		}
		s := w.newSession(record.Ref)
		s.spec, s.adopted, s.oomKills, s.quarantined = record.Spec, true, record.OOMKills, record.Quarantined
		s.claimed.Store(&record.Warm)
		claimed[record.Warm] = true
		s.deadline = time.Now().Add(max(time.Until(record.Deadline), recoveryGrace))
		if record.Image != nil {
			s.image = w.images.Hold(*record.Image)
		}
		if !record.Started || record.Image == nil {
			s.stop(wire.End{Reason: wire.EndWorkerLost, Detail: "the worker restarted while the sandbox was starting"})
		}
		w.mu.Lock()
		w.sessions[s.ref] = s
		w.mu.Unlock()
	}
	w.warm.Sweep(ctx, claimed)
	for _, s := range w.allSessions() {
		s.enforceHalt()
		w.live.Go(func() { s.run(s.adopt) })
	}
	return nil
}

func (s *session) adopt() (box *sandbox.Sandbox) {
	err := s.listen()
	if err == nil {
		box, err = s.worker.runtime.Adopt(s.ctx, s.name(), s.spec.Limits)
	}
	if err != nil {
		s.worker.Log.Info("a sandbox did not outlive the restart", "session", s.ref.SessionID, "error", err)
		s.stop(wire.End{Reason: wire.EndWorkerLost, Detail: "the sandbox did not outlive a restart of its worker"})
	}
	return box
}
