package sdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// The values of Event.Type.
const (
	EventStart     = "start"
	EventStdout    = "stdout"
	EventStderr    = "stderr"
	EventGap       = "gap"
	EventHeartbeat = "heartbeat"
	EventExit      = "exit"
	EventError     = "error"
	// These are only in a cell's stream.
	EventCell      = "cell"
	EventResult    = "result"
	EventException = "exception"
)

// Event is one line of a command's stream. The first is a start, and the last
// an exit or an error.
type Event struct {
	Type           string         `json:"type" enum:"start,stdout,stderr,gap,heartbeat,exit,error,cell,result,exception"`
	ProcessID      string         `json:"process_id,omitempty" doc:"With start"`
	PID            int32          `json:"pid,omitempty" doc:"With start"`
	Data           []byte         `json:"data,omitempty" doc:"With stdout and stderr"`
	Missing        int64          `json:"missing,omitempty" doc:"With gap: bytes that are no longer kept"`
	Offset         int64          `json:"offset,omitempty" doc:"Where to re-attach to get what follows this event"`
	Exit           *Exit          `json:"exit,omitempty"`
	Error          *Problem       `json:"error,omitempty"`
	ExecutionCount int64          `json:"execution_count,omitempty" doc:"With cell, which is sent when its turn has come"`
	Result         *RichResult    `json:"result,omitempty"`
	Exception      *CellException `json:"exception,omitempty"`
}

// ErrOutputGap means that output was dropped while nobody was attached.
var ErrOutputGap = errors.New("part of the output is no longer kept")

// Stream is a command's output as it is written. Closing it leaves the command running.
type Stream struct {
	SessionID, ProcessID string
	// Offset is how far the output has been read.
	Offset int64

	client *Client
	lines  *lines
}

// ExecStream starts a command and follows its output from the first byte.
func (c *Client) ExecStream(ctx context.Context, sessionID string, command ProcessRequest) (*Stream, error) {
	s := &Stream{SessionID: sessionID, client: c}
	return s.open(ctx, request{method: http.MethodPost, path: route("/sessions/%s/exec/stream", sessionID), body: command, idempotent: true})
}

// Attach follows a command's output from offset on.
func (c *Client) Attach(ctx context.Context, sessionID, processID string, offset int64) (*Stream, error) {
	s := &Stream{SessionID: sessionID, Offset: offset, client: c}
	return s.open(ctx, request{
		method: http.MethodGet, path: route("/sessions/%s/processes/%s/output", sessionID, processID),
		query: params("offset", strconv.FormatInt(offset, 10)),
	})
}

func (s *Stream) open(ctx context.Context, r request) (*Stream, error) {
	return persist(ctx, s.client, r, s.openOnce)
}

// openOnce reads the start event too. Until that names the command, only the key can find it again.
func (s *Stream) openOnce(ctx context.Context, r request) (_ *Stream, err error) {
	if s.lines, err = s.client.openLinesOnce(ctx, r); err != nil {
		return nil, err
	}
	start, err := s.Next()
	if err != nil {
		_ = s.Close()
		if errors.Is(err, ErrStreamBroken) {
			err = lostReply{err}
		}
		return nil, err
	}
	s.ProcessID = start.ProcessID
	return s, nil
}

// Next returns the next event, heartbeats included. An error event is returned
// as an error, and so is a stream that stops before its exit.
func (s *Stream) Next() (Event, error) {
	var event Event
	if err := s.lines.next(&event); err != nil {
		return event, err
	}
	if event.Error != nil {
		return event, event.Error
	}
	s.Offset = max(s.Offset, event.Offset)
	return event, nil
}

// Close stops reading.
func (s *Stream) Close() error { return s.lines.close() }

// resumeFor is how long Wait tries to get a broken stream back.
const resumeFor = time.Minute

// Wait copies the output until the command exits, and re-attaches if the stream
// breaks. If output was lost meanwhile, it returns the exit with ErrOutputGap.
func (s *Stream) Wait(ctx context.Context, stdout, stderr io.Writer) (*Exit, error) {
	return s.Follow(ctx, func(event Event) (err error) {
		switch event.Type {
		case EventStdout:
			_, err = stdout.Write(event.Data)
		case EventStderr:
			_, err = stderr.Write(event.Data)
		}
		return err
	})
}

// Follow is Wait for whoever wants the events themselves, such as a cell's results.
func (s *Stream) Follow(ctx context.Context, take func(Event) error) (*Exit, error) {
	defer func() { _ = s.Close() }()
	var gap error
	for {
		event, err := s.Next()
		if isTransient(err) {
			err = s.resume(ctx, err)
		}
		switch {
		case err != nil, event.Type == "", event.Type == EventHeartbeat:
		case event.Type == EventGap:
			gap = fmt.Errorf("%w: %d bytes before offset %d", ErrOutputGap, event.Missing, event.Offset)
		case event.Exit != nil:
			return event.Exit, gap
		default:
			err = take(event)
		}
		if err != nil {
			return nil, err
		}
	}
}

func isTransient(err error) bool {
	return errors.Is(err, ErrStreamBroken) || HasCode(err, CodeWorkerUnavailable)
}

func (s *Stream) resume(ctx context.Context, broken error) error {
	for deadline := time.Now().Add(resumeFor); time.Now().Before(deadline) && sleep(ctx, 250*time.Millisecond); {
		resumed, err := s.client.Attach(ctx, s.SessionID, s.ProcessID, s.Offset)
		if err == nil {
			_ = s.Close()
			s.lines = resumed.lines
			return nil
		}
		if problem, refused := errors.AsType[*Problem](err); refused && !problem.Retryable {
			return err
		}
	}
	return errors.Join(broken, ctx.Err())
}

// Feed copies input to a command that was started with StdinOpen, and then ends
// its input. A command that stops reading is no error.
func (s *Stream) Feed(ctx context.Context, input io.Reader) error {
	for buffer := make([]byte, 256<<10); ; {
		n, readErr := input.Read(buffer)
		last := errors.Is(readErr, io.EOF)
		if readErr != nil && !last {
			return readErr
		}
		// Each piece is a call of its own, because input can pause for any time.
		err := s.client.WriteStdin(ctx, s.SessionID, s.ProcessID, bytes.NewReader(buffer[:n]), last)
		if HasCode(err, CodeStdinClosed) || HasCode(err, CodeProcessFinished) {
			return nil
		} else if err != nil || last {
			return err
		}
	}
}
