package sessions

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// running is the way to a command that has not finished.
type running struct {
	*sandbox
	process *process
}

func (s *Service) reachProcess(ctx context.Context, caller *tenants.Caller, ref ProcessRef) (running, error) {
	row, p, err := s.findProcess(ctx, caller, sdk.ActionCommandsRun, ref, withoutOutput)
	if err != nil {
		return running{}, err
	}
	box, err := s.wakeAndReach(ctx, caller, row)
	return running{box, p}, err
}

func (r running) call(ctx context.Context, action string, request any) error {
	err := r.worker.Ask(ctx, http.MethodPost, r.agentPath("/processes/"+r.process.ID+action), request, nil, wire.MaxAnswer)
	if wire.HasCode(err, wire.CodeProcessNotFound) {
		return problem.New(sdk.CodeProcessFinished, "the process has already finished")
	}
	return r.explain(ctx, err)
}

// Signal sends a signal to a command's whole process tree.
func (s *Service) Signal(ctx context.Context, caller *tenants.Caller, ref ProcessRef, signal string) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(signal), "SIG")
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	command, err := s.reachProcess(ctx, caller, ref)
	if err != nil {
		return err
	}
	deed := command.deed(caller, sdk.RecordCommandSignal, sdk.CommandControl{ProcessID: ref.ProcessID, Signal: text.Clip(name, 32)})
	// Any signal but a kill can make a program do more.
	if name == "SIGKILL" {
		s.Evidence.Mention(ctx, command.TenantID, deed)
	} else if err := s.Evidence.Record(ctx, command.TenantID, deed); err != nil {
		return err
	}
	return command.call(ctx, "/signal", wire.Signal{Name: name})
}

// Resize changes the size of a command's terminal.
func (s *Service) Resize(ctx context.Context, caller *tenants.Caller, ref ProcessRef, size sdk.TTYSize) error {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	size = sdk.TTYSize(ttySize(size))
	command, err := s.reachProcess(ctx, caller, ref)
	if err == nil {
		err = s.allow(ctx, caller, command.session, sdk.RecordCommandResize, sdk.CommandControl{ProcessID: ref.ProcessID, TTY: &size})
	}
	if err != nil {
		return err
	}
	return command.call(ctx, "/resize", wire.TTYSize(size))
}

// WriteStdin returns once the command's input has taken all of input.
func (s *Service) WriteStdin(ctx context.Context, caller *tenants.Caller, ref ProcessRef, input io.Reader, last bool) error {
	command, err := s.reachProcess(ctx, caller, ref)
	if err != nil {
		return err
	}
	return s.writeStdin(ctx, caller, command, input, last)
}

// Type is WriteStdin for one message on a terminal's socket. One that will be recorded counts as a call.
func (s *Service) Type(ctx context.Context, caller *tenants.Caller, ref ProcessRef, input []byte) error {
	command, err := s.reachProcess(ctx, caller, ref)
	if err == nil && !command.process.TTY {
		err = s.Tenants.CountRequest(ctx, caller)
	}
	if err != nil {
		return err
	}
	return s.writeStdin(ctx, caller, command, bytes.NewReader(input), false)
}

func (s *Service) writeStdin(ctx context.Context, caller *tenants.Caller, command running, input io.Reader, last bool) (err error) {
	processID, action := command.process.ID, "/stdin"
	if last {
		action += "?close"
	}
	// Keystrokes are not kept, as they hold passwords; the recording shows what was
	// echoed. Who typed is recorded, though not for each key.
	if !command.process.TTY || s.typists.isNew(processID, *caller.Actor()) {
		if err := s.allow(ctx, caller, command.session, "command.write", sdk.CommandControl{ProcessID: processID}); err != nil {
			return err
		}
	}
	if command.process.TTY {
		s.typists.add(processID, *caller.Actor())
		return command.call(ctx, action, input)
	}
	written := command.newTransfer(caller, sdk.RecordCommandInput, sdk.Transfer{ProcessID: processID, Last: last, Direction: sdk.DirectionIn})
	err = command.call(ctx, action, io.TeeReader(input, written))
	written.finish(ctx, err)
	return err
}

// typists remembers who has typed into which terminal in the current minute.
type typists struct {
	mu    sync.Mutex
	since time.Time
	seen  map[typist]bool
}

type typist struct {
	processID string
	actor     sdk.Actor
}

func (t *typists) isNew(processID string, actor sdk.Actor) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.since) > time.Minute {
		t.since, t.seen = time.Now(), map[typist]bool{}
	}
	return !t.seen[typist{processID, actor}]
}

func (t *typists) add(processID string, actor sdk.Actor) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen[typist{processID, actor}] = true
}
