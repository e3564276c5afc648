package process

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	startTimeout = 30 * time.Second
	// killTimeout is how long the agent has to confirm the end of a command that timed out.
	killTimeout = 20 * time.Second
	// A stream that breaks is opened again, this often in a row without progress.
	reopenAttempts = 20
	reopenPause    = 250 * time.Millisecond
	killedStatus   = 128 + 9
)

// record is what a restarted worker needs to follow a command again.
type record struct {
	PID      int32     `json:"pid"`
	Deadline time.Time `json:"deadline,omitzero"`
	Started  time.Time `json:"started"`
	TTY      bool      `json:"tty,omitempty"`
	Service  bool      `json:"service,omitempty"`
}

type process struct {
	record
	table   *Table
	id      string
	log     *outputLog
	witness *witness
	// following ends when the command is given up on; its cause says why.
	following context.Context
	giveUp    context.CancelCauseFunc
	timedOut  atomic.Bool
}

func (p *process) path() string       { return "/processes/" + p.id }
func (p *process) recordPath() string { return filepath.Join(p.dir(), "process.json") }

func (p *process) open() (err error) {
	p.following, p.giveUp = context.WithCancelCause(p.table.session)
	p.log, err = openLog(p.dir(), int(p.table.OutputMiB))
	return err
}

func (p *process) load() error {
	saved, err := os.ReadFile(p.recordPath())
	if err != nil {
		return err
	}
	return errors.Join(json.Unmarshal(saved, &p.record), p.open())
}

func (p *process) save() error {
	saved, err := json.Marshal(p.record)
	return errors.Join(err, os.WriteFile(p.recordPath(), saved, 0o600))
}

// start returns the guest's stream, past its first frame. An error means that
// nothing runs. With neither, the command may be running, and must be followed.
func (p *process) start(request wire.StartProcess) (_ io.ReadCloser, err error) {
	if err := os.MkdirAll(p.dir(), 0o700); errors.Is(err, syscall.ENOSPC) {
		return nil, wire.Errorf(wire.CodeUnavailable, "the worker's disk is full")
	} else if err != nil {
		return nil, err
	}
	if p.Started, p.TTY = time.Now(), request.TTY != nil; request.Timeout > 0 {
		p.Deadline = time.Now().Add(request.Timeout)
	}
	// Saved first, so that no command runs without a restarted worker knowing of it.
	if err := errors.Join(p.save(), p.open()); err != nil {
		p.giveUp(err)
		return nil, err
	}
	slow := time.AfterFunc(startTimeout, func() {
		p.giveUp(wire.Errorf(wire.CodeSandboxError, "the sandbox's agent did not start the command within %s", startTimeout))
	})
	defer slow.Stop()
	stream, started, err := p.openStream(http.MethodPost, "/processes", request)
	if wire.IsReported(err) && p.following.Err() == nil {
		p.giveUp(err)
		return nil, wire.FromGuest(err)
	}
	p.PID = started.PID
	_ = p.save() // only the PID is new
	return stream, nil
}

func (p *process) openStream(method, path string, request any) (io.ReadCloser, wire.Started, error) {
	var started wire.Started
	stream, err := p.table.Agent.Open(p.following, method, path, request)
	if err != nil {
		return nil, started, err
	}
	frame, err := wire.ReadFrame(stream)
	if err == nil && (frame.Kind != wire.FrameStart || json.Unmarshal(frame.Payload, &started) != nil) {
		err = errors.New("the stream does not begin with a start frame")
	}
	if err != nil {
		_ = stream.Close()
		return nil, started, err
	}
	return stream, started, nil
}

// explain prefers the reason for giving up, such as the session's end, to the
// broken connection that it caused.
func (p *process) explain(err error) *wire.Error {
	if cause, ok := errors.AsType[*wire.Error](context.Cause(p.following)); ok {
		return cause
	}
	return wire.FromGuest(err)
}

func (p *process) attach(offset int64) (*Reader, error) {
	reader, err := p.log.newReader(offset)
	if err == nil {
		reader.PID = p.PID
	}
	return reader, err
}

func (p *process) run(stream io.ReadCloser) {
	release := func() {}
	if !p.Service {
		release = p.table.Busy()
	}
	if !p.Deadline.IsZero() {
		go p.awaitDeadline()
	}
	result := wire.Result{ProcessID: p.id, PID: p.PID}
	p.witness = p.newWitness()
	exit, err := p.follow(stream)
	p.witness.finish(&result)
	if err == nil {
		result.Exit = &exit
	} else {
		result.Error = p.explain(err)
	}
	p.giveUp(nil)
	result.OutputBytes = p.log.end()
	result.Frames, _ = p.log.head() // the outcome is worth reporting even without it

	// Readers learn of the end after the server, so what they ask next agrees with it.
	if err = nil; result.Error == nil || result.Error.Code != wire.CodePaused { // else it goes on in the next sandbox
		err = p.table.Report(result)
	}
	p.log.finish(wire.Outcome{Exit: result.Exit, Error: result.Error, Refusals: p.table.Refusals(p.Started)})
	if result.Error != nil {
		p.kill(false)
	}
	release()
	p.table.offered.Done()
	for err != nil {
		time.Sleep(time.Second)
		err = p.table.Report(result)
	}
	p.callAgent(http.MethodDelete, "", nil)
	p.table.unreserve()
	// A restarted worker has nothing more to follow.
	_ = os.Remove(p.recordPath())
	p.table.retire(p, result.Exit != nil && p.log.outgrewHead())
}

func (p *process) callAgent(method, action string, request any) {
	if p.table.session.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(p.table.session, killTimeout)
	defer cancel()
	_ = p.table.Agent.Ask(ctx, method, p.path()+action, request, nil, wire.MaxAnswer)
}

// awaitDeadline does not count time in quarantine.
func (p *process) awaitDeadline() {
	before, _ := p.table.Suspended()
	for {
		total, now := p.table.Suspended()
		left := time.Until(p.Deadline) + total - before
		if now {
			left = max(left, time.Second)
		} else if left <= 0 {
			p.enforceTimeout()
			return
		}
		select {
		case <-time.After(left):
		case <-p.following.Done():
			return
		}
	}
}

func (p *process) enforceTimeout() {
	p.timedOut.Store(true)
	time.AfterFunc(killTimeout, func() {
		p.giveUp(wire.Errorf(wire.CodeSandboxError, "the command timed out, and the sandbox's agent did not confirm its end"))
	})
	p.kill(true)
	p.log.makeRoomForBacklog() // not sooner, or the living command would fill it
	// A cell is given two seconds to stop, and can fill it all the same.
	time.AfterFunc(killTimeout/4, p.log.makeRoomForBacklog)
}

func (p *process) kill(timeout bool) {
	p.callAgent(http.MethodPost, "/signal", wire.Signal{Name: "SIGKILL", Timeout: timeout})
}

// follow copies the guest's stream to the log until the command exits.
func (p *process) follow(stream io.ReadCloser) (wire.Exit, error) {
	for failures := 0; ; failures++ {
		offset, err := p.log.end(), p.following.Err()
		if stream == nil && err == nil {
			stream, _, err = p.openStream(http.MethodGet, fmt.Sprintf("%s/output?offset=%d", p.path(), offset), nil)
		}
		if stream != nil {
			var exit wire.Exit
			if exit, err = p.copyStream(stream); err == nil {
				return exit, nil
			}
			stream = nil
		}
		if p.log.end() > offset {
			failures = 0
		}
		if wire.IsReported(err) || failures == reopenAttempts {
			return wire.Exit{}, err
		}
		select {
		case <-time.After(reopenPause):
		case <-p.following.Done():
			return wire.Exit{}, err
		}
	}
}

func (p *process) copyStream(stream io.ReadCloser) (wire.Exit, error) {
	defer stream.Close()
	frames := bufio.NewReader(stream)
	for {
		frame, err := wire.ReadFrame(frames)
		if err != nil {
			return wire.Exit{}, err
		}
		if frame.Kind == wire.FrameEnd {
			return p.readExit(frame)
		}
		if frame.Span() == 0 || p.log.end() > maxOutput {
			return wire.Exit{}, wire.Errorf(wire.CodeSandboxError, "the sandbox's agent sent a malformed stream")
		}
		if err := p.log.append(p.following, frame); err != nil {
			p.giveUp(wire.Errorf(wire.CodeInternal, "the worker could not store the command's output: %v", err))
			return wire.Exit{}, err
		}
		p.witness.see(frame)
	}
}

// maxOutput keeps an agent that claims huge gaps from overflowing the offset.
const maxOutput = 1 << 52

// readExit takes only the exit status from the guest; the rest is the worker's to say.
func (p *process) readExit(frame wire.Frame) (wire.Exit, error) {
	var outcome wire.Outcome
	if json.Unmarshal(frame.Payload, &outcome) != nil || outcome.Exit == nil || outcome.Exit.Code < 0 || outcome.Exit.Code > 255 {
		return wire.Exit{}, wire.Errorf(wire.CodeSandboxError, "the sandbox's agent sent a malformed exit status")
	}
	exit := *outcome.Exit
	exit.TimedOut = p.timedOut.Load() && exit.Code == killedStatus
	return exit, nil
}
