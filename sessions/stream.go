package sessions

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Stream is a command's output, from its worker or from its stored result.
type Stream struct {
	// ended, if set, is called at the command's end.
	ended     func() bool
	ProcessID string
	PID       int32
	// Signalled and Refusals are set with the exit.
	Signalled bool
	Refusals  []wire.Refusal

	ctx     context.Context
	box     *sandbox
	frames  io.Reader
	release func()
	// position is the offset of the next frame. What lies before from is skipped.
	position, from int64
	display        display
}

// Attach follows a command's output from offset on.
func (s *Service) Attach(ctx context.Context, caller *tenants.Caller, ref ProcessRef, offset int64) (*Stream, error) {
	row, p, err := s.findProcess(ctx, caller, sdk.ActionCommandsRead, ref, withoutOutput)
	if err == nil {
		err = s.allow(ctx, caller, row, "command.read", sdk.CommandControl{ProcessID: p.ID})
	}
	if err == nil && p.State == sdk.ProcessRunning {
		row, err = s.wake(ctx, caller, row)
	}
	if err != nil {
		return nil, err
	}
	return s.attach(ctx, row, p.ID, offset)
}

// attach asks the worker first, since it keeps more of the output than SQL does.
func (s *Service) attach(ctx context.Context, row *session, processID string, offset int64) (*Stream, error) {
	box, liveErr := s.reach(ctx, row)
	if liveErr == nil {
		path := fmt.Sprintf("/processes/%s/output?offset=%d", processID, offset)
		stream, err := box.openStream(ctx, processID, offset, http.MethodGet, path, nil)
		if err == nil {
			return stream, nil
		}
		liveErr = box.explain(ctx, err)
	}
	p, err := s.loadProcess(ctx, row, processID)
	switch {
	case err != nil:
		return nil, err
	case p.State == sdk.ProcessRunning && sdk.HasCode(liveErr, sdk.CodeProcessNotFound):
		return nil, s.explainUnstarted(ctx, row, p)
	case p.State == sdk.ProcessRunning:
		return nil, liveErr
	case offset > p.OutputBytes && p.State == sdk.ProcessExited:
		return nil, problem.Invalid("offset", "the command has written only %d bytes", p.OutputBytes)
	}
	return s.replay(ctx, row, p, offset), nil
}

// explainUnstarted settles a command that its worker has never heard of, which a
// crash during the start leaves behind.
func (s *Service) explainUnstarted(ctx context.Context, row *session, p *process) error {
	if time.Since(p.StartedAt) < callTimeout {
		return problem.New(sdk.CodeWorkerUnavailable, "the worker has not started the process yet")
	}
	lost := wire.Errorf(wire.CodeProcessNotFound, "the command never reached its worker")
	err := s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error { return loseProcesses(tx, row.ID, lost, store.ByID(p.ID)) })
	return cmp.Or(err, error(fromWire(lost)))
}

func (b *sandbox) openStream(ctx context.Context, processID string, offset int64, method, path string, request any) (*Stream, error) {
	body, err := b.worker.Open(ctx, method, b.ref().Path()+path, request)
	if err != nil {
		return nil, err
	}
	stream := &Stream{
		ProcessID: processID, ctx: ctx, box: b, frames: bufio.NewReader(body), position: offset, from: offset,
		release: func() { _ = body.Close() },
	}
	var started wire.Started
	first, err := wire.ReadFrame(stream.frames)
	if err == nil {
		err = json.Unmarshal(first.Payload, &started)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	stream.PID = started.PID
	return stream, nil
}

// replay streams a stored result. Output past what was stored shows as a gap.
func (s *Service) replay(ctx context.Context, row *session, p *process, offset int64) *Stream {
	missing := p.OutputBytes
	for stored := bytes.NewReader(p.Frames); ; {
		frame, err := wire.ReadFrame(stored)
		if err != nil {
			break
		}
		missing -= frame.Span()
	}
	frames := p.Frames
	if missing > 0 {
		frames = wire.GapFrame(missing).Append(frames)
	}
	frames = wire.JSONFrame(wire.FrameEnd, p.Outcome).Append(frames)
	return &Stream{
		ProcessID: p.ID, PID: p.PID, ctx: ctx, box: &sandbox{session: row, service: s},
		frames: bytes.NewReader(frames), from: offset, release: func() {},
	}
}

// Close stops following the command.
func (s *Stream) Close() {
	s.release()
	s.display.drop()
}

// Next returns the next piece of output, or the exit, which comes last. If the
// stream breaks or the command is lost, it returns an error.
func (s *Stream) Next() (sdk.Event, error) {
	s.display.settle()
	for {
		frame, err := wire.ReadFrame(s.frames)
		// Frames that were already buffered must not outlive the caller's credential.
		if err := cmp.Or(err, s.ctx.Err()); err != nil {
			return sdk.Event{}, s.box.explain(s.ctx, err)
		}
		if frame.Kind == wire.FrameEnd {
			return s.last(frame)
		}
		skip := max(s.from-s.position, 0)
		if s.position += frame.Span(); s.position <= s.from {
			continue
		}
		if frame = frame.Skip(skip); frame.Kind != wire.FrameGap {
			s.box.countOut(len(frame.Payload))
		}
		switch frame.Kind {
		case wire.FrameStdout:
			return sdk.Event{Type: sdk.EventStdout, Data: frame.Payload, Offset: s.position}, nil
		case wire.FrameStderr:
			return sdk.Event{Type: sdk.EventStderr, Data: frame.Payload, Offset: s.position}, nil
		case wire.FrameDisplay:
			if event, whole := s.display.add(s.box, frame.Payload); whole {
				event.Offset = s.position
				return event, nil
			}
		case wire.FrameGap:
			s.display.drop()
			return sdk.Event{Type: sdk.EventGap, Missing: frame.Span(), Offset: s.position}, nil
		}
	}
}

func (s *Stream) last(frame wire.Frame) (sdk.Event, error) {
	if s.ended != nil {
		s.ended()
	}
	// Reading on to the end lets the connection be used again.
	_, _ = s.frames.Read(make([]byte, 1))
	var outcome wire.Outcome
	switch err := json.Unmarshal(frame.Payload, &outcome); {
	case err != nil:
		return sdk.Event{}, err
	case outcome.Exit != nil:
		s.Signalled, s.Refusals = outcome.Exit.Signalled, outcome.Refusals
		return sdk.Event{Type: sdk.EventExit, Exit: exitOf(outcome.Exit), Offset: s.position}, nil
	case outcome.Error != nil:
		return sdk.Event{}, fromWire(outcome.Error)
	default:
		return sdk.Event{}, errors.New("a command's stream ended with no outcome")
	}
}
