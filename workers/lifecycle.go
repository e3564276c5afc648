package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/images"
	"github.com/bulkhead-sandbox/bulkhead/workers/process"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

// run takes the session through its life. obtain creates or adopts the sandbox,
// and stops the session if it cannot.
func (s *session) run(obtain func() *sandbox.Sandbox) {
	if s.superseded() {
		_ = os.RemoveAll(s.dir())
		s.stop(wire.End{Reason: wire.EndPaused})
		s.image.Release()
		close(s.gone)
		return
	}
	s.awaitEarlier()
	// Without a tenant, the session was never here, and there is nothing to vouch for.
	if s.spec.TenantID != "" {
		if err := s.openEvidence(); err != nil {
			s.worker.Log.Error("cannot record a session", "session", s.ref.SessionID, "error", err)
			s.stop(wire.End{Reason: wire.EndStartFailed, Detail: "the worker cannot record the session; its log has the cause"})
		}
	}
	if s.ctx.Err() == nil {
		s.box = obtain()
	}
	s.processes = s.newProcessTable()
	if s.box != nil {
		s.egress.start()
		s.supervise()
		s.checkpointVolumes()
	}
	s.egress.running.Wait()
	s.worker.yieldToCuts()
	s.worker.requestSync()
	s.closeCanaries()
	s.tearDown()
	close(s.gone)
	s.worker.requestSync()
}

// awaitEarlier waits for the session's sandboxes of earlier epochs, which may have the same name.
func (s *session) awaitEarlier() {
	if s.ref.Epoch <= 1 {
		return
	}
	for _, other := range s.worker.allSessions() {
		if other.ref.SessionID == s.ref.SessionID && other.ref.Epoch < s.ref.Epoch {
			other.stop(wire.End{Reason: wire.EndWorkerLost, Detail: "the session has been assigned anew"})
			<-other.gone
		}
	}
}

// dir is each epoch's own, since one's records can still be on their way when the next starts.
func (s *session) dir() string {
	if s.ref.Epoch <= 1 {
		return filepath.Join(sessionsDir(s.worker.Layout), s.ref.SessionID)
	}
	return filepath.Join(sessionsDir(s.worker.Layout), fmt.Sprint(s.ref.SessionID, ".", s.ref.Epoch))
}

// superseded is true of what a crash left of an epoch whose sandbox's name is now a later one's.
func (s *session) superseded() bool {
	return s.adopted && slices.ContainsFunc(s.worker.allSessions(), func(other *session) bool {
		return other.adopted && other.ref.SessionID == s.ref.SessionID && other.ref.Epoch > s.ref.Epoch
	})
}

func (s *session) newProcessTable() *process.Table {
	config := process.Config{
		Dir: filepath.Join(s.dir(), processesDir), OutputMiB: s.spec.Limits.OutputMiB, Busy: s.busy, Suspended: s.suspended,
		Refusals: s.refusals.since, Report: s.reportResult, Record: func(record wire.Record) { s.journal.observe(record) },
	}
	if s.box != nil {
		config.Agent = s.box.Agent
	}
	return process.NewTable(s.ctx, config)
}

func (s *session) sandboxSpec() sandbox.Spec {
	return sandbox.Spec{
		Name: s.name(), Image: s.image, Limits: s.spec.Limits, Root: s.spec.Root, Writable: s.spec.Writable, Trust: s.spec.Trust, OnNetwork: s.egress.start,
		Volumes: s.spec.Volumes, AwaitGateway: func(ctx context.Context) error { return s.egress.awaitRevision(ctx, 1) },
		OnStep: func(step string) { s.worker.Log.Debug(step, "session", s.ref.SessionID) },
	}
}

func (s *session) create() *sandbox.Sandbox {
	began := time.Now()
	from, release, failed := s.gather()
	defer release()
	sandbox.TimeStep(from.Memory != "", "fetch the image and state", began)
	if failed != nil {
		s.stop(*failed)
		return nil
	}
	box := s.claim()
	if box == nil {
		box = s.boot(from)
	}
	if box != nil {
		s.noteStart()
	}
	return box
}

func (s *session) boot(from sandbox.Restore) *sandbox.Sandbox {
	select {
	case s.worker.starting <- struct{}{}:
		defer func() { <-s.worker.starting }()
	case <-s.ctx.Done():
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, wire.StartTimeout)
	defer cancel()
	// The record comes first, so that a restarted worker finds whatever follows.
	var box *sandbox.Sandbox
	err := cmp.Or(s.save(false), s.listen())
	if err == nil {
		spec := s.sandboxSpec()
		spec.Restore = from
		box, err = s.worker.runtime.Create(ctx, spec)
	}
	if invalid, ok := errors.AsType[images.UnsuitableError](err); ok {
		s.stop(wire.End{Reason: wire.EndInvalidSetup, Detail: invalid.Error()})
	} else if err != nil && s.ctx.Err() == nil {
		s.worker.Log.Error("a sandbox did not start", "session", s.ref.SessionID, "error", err)
		s.stop(wire.End{Reason: wire.EndStartFailed, Detail: "the sandbox did not start; the worker's log has the cause"})
	}
	return box
}

// supervise returns when the session is to end.
func (s *session) supervise() {
	go s.box.GuardMemory(s.ctx, s.countOOMKill)
	go func() {
		if end, died := s.box.Wait(s.ctx); died {
			s.stop(end)
		}
	}()
	// An adopted sandbox may be in either state; a new one is running.
	var state *sandbox.State
	var startingUp sync.WaitGroup
	defer startingUp.Wait()
	if !s.adopted {
		state = new(sandbox.Running)
	}
	for s.ctx.Err() == nil {
		end, wait := s.overdue()
		if end != nil {
			s.stop(*end)
			return
		}
		if err := s.save(s.adopted); err != nil {
			s.worker.Log.Warn("cannot save a session's record", "session", s.ref.SessionID, "error", err)
		}
		wake(s.egress.wake)
		// Nothing runs before its gateway does. A new sandbox has only its agent so far.
		want, open := sandbox.Running, s.egress.isOpen()
		if s.isCut() {
			want = sandbox.Frozen
		} else if !s.worker.lease.held() || s.holding() != nil || (!open && (s.adopted || s.begun)) {
			want = sandbox.Paused
		}
		if state == nil || *state != want {
			if state = nil; s.setState(want) == nil {
				state = &want
			} else {
				wait = min(wait, time.Second)
			}
		}
		if state != nil && want == sandbox.Running && open && !s.begun {
			s.begun = true
			startingUp.Go(s.startUp)
		}
		select {
		case <-time.After(wait):
		case <-s.changed:
		case job := <-s.jobs:
			job()
			state = nil
		case <-s.ctx.Done():
		}
	}
}

func (s *session) setState(state sandbox.State) error {
	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	s.setFrozen(false)
	s.worker.yieldToCuts()
	err := s.box.SetState(ctx, state)
	if err != nil && s.ctx.Err() == nil {
		s.worker.Log.Warn("cannot freeze or thaw a sandbox", "session", s.ref.SessionID, "state", state, "error", err)
	}
	s.setFrozen(err == nil && state == sandbox.Frozen)
	return err
}

// tearDown runs on no caller's context, and does not give up.
func (s *session) tearDown() {
	if !s.begun && s.adopted {
		s.processes.Resume() // what an earlier worker was following is reported as lost
	}
	for pause := 100 * time.Millisecond; s.spec.TenantID != ""; pause = min(2*pause, 30*time.Second) {
		err := s.worker.runtime.Destroy(context.Background(), s.name())
		if err == nil {
			break
		}
		s.worker.Log.Warn("cannot remove a sandbox yet", "session", s.ref.SessionID, "error", err)
		time.Sleep(pause)
	}
	if s.box != nil {
		s.box.Agent.Close()
	}
	s.trace.Close()
	s.image.Release()
	s.saveVolumes()
	// Results that the server has not taken, and slow readers, do not hold up the end.
	delivered, removed := s.processes.Close(), make(chan struct{})
	s.worker.shipping.Go(func() {
		if <-delivered; s.journal != nil {
			s.journal.finish()
		}
		_ = os.RemoveAll(s.dir())
		close(removed)
	})
	select {
	case <-removed:
	case <-time.After(time.Second):
	}
}
