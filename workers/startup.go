package workers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/sandbox"
)

// withEnv puts a command's variables over the session's, and those over the image's.
func (s *session) withEnv(request wire.StartProcess) wire.StartProcess {
	env := s.image.Env()
	maps.Copy(env, sandbox.TrustEnv)
	maps.Copy(env, s.spec.Env)
	maps.Copy(env, request.Env)
	request.Env = env
	return request
}

// startUp makes the session one that is running, after its template's commands.
func (s *session) startUp() {
	s.processes.Resume()
	if !s.adopted {
		if err := s.runStartup(s.spec.Startup); err != nil {
			s.stop(wire.End{Reason: wire.EndStartFailed, Detail: text.Visible(text.Clip(err.Error(), 1000))})
			return
		}
		// The session's time starts now that it can be used.
		s.mu.Lock()
		s.deadline, s.lastUsed = time.Now().Add(s.timeLeft), time.Now()
		s.mu.Unlock()
	}
	if err := s.save(true); err != nil {
		s.worker.Log.Warn("cannot save a session's record", "session", s.ref.SessionID, "error", err)
	}
	close(s.running)
	wake(s.changed)
}

func (s *session) runStartup(startup wire.Startup) error {
	if startup.Start != nil {
		if err := s.processes.StartService(s.withEnv(*startup.Start)); err != nil {
			return fmt.Errorf("the template's start command: %w", err)
		}
	}
	if startup.Ready == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, startup.ReadyTimeout)
	defer cancel()
	var last error
	for pause := 25 * time.Millisecond; ctx.Err() == nil; pause = min(pause*3/2, time.Second) {
		code, output, err := s.processes.Try(ctx, s.withEnv(wire.StartProcess{ID: ids.New("prc"), Command: startup.Ready}))
		if err == nil && code == 0 {
			return nil
		} else if ctx.Err() == nil {
			last = cmp.Or(err, fmt.Errorf("it exited with %d: %s", code, strings.TrimSpace(output)))
			time.Sleep(pause)
		}
	}
	return fmt.Errorf("the template's ready command did not succeed within %s: %w", startup.ReadyTimeout, cmp.Or(last, ctx.Err()))
}
