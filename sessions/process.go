package sessions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// process is a command. Its environment and input are not stored.
type process struct {
	store.Owned
	SessionID string `gorm:"primaryKey"`
	ID        string `gorm:"primaryKey"`
	tenants.Holder
	State       string
	PID         int32 `gorm:"column:pid"`
	Command     string
	Argv        []string `gorm:"serializer:json"`
	RunAs       string
	ContextID   string
	TTY         bool         `gorm:"column:tty"`
	Outcome     wire.Outcome `gorm:"serializer:json"`
	OutputBytes int64
	StartedAt   time.Time
	FinishedAt  *time.Time
	// StoredBytes is what the row counts against the quota.
	StoredBytes int64
	// Reported is set once the worker's result has been taken.
	Reported bool
	// Frames is the start of the output, sealed with the tenant's key.
	Frames []byte
}

var withoutOutput = store.Without("frames")

func inSession(id string) store.Clause { return store.Where("session_id = ?", id) }

// View implements store.Listed.
func (p process) View() (string, sdk.Process) {
	view := sdk.Process{
		ID: p.ID, SessionID: p.SessionID, State: p.State, PID: p.PID, Command: p.Command, Argv: p.Argv,
		User: p.RunAs, TTY: p.TTY, ContextID: p.ContextID, OutputBytes: p.OutputBytes, StartedAt: p.StartedAt, FinishedAt: p.FinishedAt,
		Exit: exitOf(p.Outcome.Exit),
	}
	if p.Outcome.Error != nil {
		view.Error = fromWire(p.Outcome.Error)
	}
	return p.ID, view
}

func (p *process) commandBytes() int64 { return int64(len(p.Command) + len(strings.Join(p.Argv, " "))) }

func exitOf(exit *wire.Exit) *sdk.Exit {
	if exit == nil {
		return nil
	}
	return &sdk.Exit{ExitCode: int(exit.Code), TimedOut: exit.TimedOut, OOMKilled: exit.OOMKilled}
}

// loseProcesses marks running commands as lost. A result may still come and correct that.
func loseProcesses(tx *store.Tx, sessionID string, cause *wire.Error, clauses ...store.Clause) error {
	outcome, err := json.Marshal(wire.Outcome{Error: cause})
	if err != nil {
		return err
	}
	_, err = store.Change[process](tx,
		store.Set{"state": sdk.ProcessLost, "outcome": string(outcome), "finished_at": store.Now()},
		append(clauses, inSession(sessionID), store.Where("state = ?", sdk.ProcessRunning))...)
	return err
}

// finishProcess stores a result. If its output does not fit the quota, the exit is
// still kept, and the output shows as a gap.
func (s *Service) finishProcess(tx *store.Tx, row *session, result wire.Result, output *evidence.Staged, fits bool) error {
	// The session's row comes before the command's, as when a session ends.
	_, errLock := store.Aggregate[session, int64](tx, "shipped", store.ByID(row.ID), store.ForUpdate)
	key, errKey := s.Tenants.Key(tx)
	p, err := store.Maybe[process](tx, inSession(row.ID), store.ByID(result.ProcessID), withoutOutput, store.ForUpdate)
	if err := cmp.Or(errLock, errKey, err); err != nil || p == nil || p.Reported {
		return err
	}
	exited := row.exitRecord(result)
	if !fits {
		result.Frames, output = nil, nil
	} else if p.TTY {
		output = nil // its recording has it
	}
	p.State, p.Outcome, p.FinishedAt, p.Reported = sdk.ProcessExited, result.Outcome, new(store.Now()), true
	p.Frames, p.OutputBytes, p.PID = key.Seal(p.ID, result.Frames), result.OutputBytes, cmp.Or(p.PID, result.PID)
	p.StoredBytes = p.commandBytes() + int64(len(result.Frames))
	if result.Exit == nil {
		p.State = sdk.ProcessLost
	}
	return cmp.Or(store.Write(tx, p, "state", "pid", "outcome", "finished_at", "reported", "frames", "output_bytes", "stored_bytes"),
		s.appendWith(tx, row, exited, output))
}

// outputOf joins both streams, in the order that they were written.
func outputOf(frames []byte) (output []byte) {
	for stored := bytes.NewReader(frames); ; {
		frame, err := wire.ReadFrame(stored)
		if err != nil || frame.Kind == wire.FrameGap {
			return output
		}
		output = append(output, frame.Payload...)
	}
}

// exitRecord is the guest's word, since only its agent sees a command's output and status.
func (s *session) exitRecord(result wire.Result) evidence.Draft {
	const preview = 1024
	output := outputOf(result.Frames[:min(len(result.Frames), 2*wire.MaxFrame)])
	exit := sdk.CommandExit{
		ProcessID: result.ProcessID, Exit: exitOf(result.Exit), OutputBytes: result.OutputBytes, Output: text.Clip(string(output), preview),
	}
	if result.StdoutSHA256 != nil {
		exit.StdoutDigest, exit.StderrDigest = evidence.Digest(result.StdoutSHA256), evidence.Digest(result.StderrSHA256)
	}
	outcome := sdk.OutcomeSucceeded
	if result.Exit == nil {
		outcome, exit.Error = sdk.OutcomeUnknown, cmp.Or(result.Error, &wire.Error{}).Message
	} else if result.Exit.Code != 0 {
		outcome = sdk.OutcomeFailed
	}
	draft := s.draft(sdk.RecordCommandExit, outcome, exit)
	draft.Source = sdk.SourceGuest
	return draft
}

func (s *Service) loadProcess(ctx context.Context, row *session, id string, clauses ...store.Clause) (*process, error) {
	missing := problem.New(sdk.CodeProcessNotFound, "no such process; a finished one is kept for %s", s.ResultRetention)
	if !ids.Valid(id) {
		return nil, missing
	}
	p, err := store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*process, error) {
		key, errKey := s.Tenants.Key(tx)
		p, err := store.Get[process](tx, append(clauses, inSession(row.ID), store.ByID(id))...)
		if err = cmp.Or(errKey, err); err == nil {
			p.Frames, err = key.Open(p.ID, p.Frames)
		}
		return p, err
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, missing
	}
	return p, err
}

// ProcessRef names a command.
type ProcessRef struct {
	SessionID string `path:"id"`
	ProcessID string `path:"process_id"`
}

func (s *Service) findProcess(ctx context.Context, caller *tenants.Caller, action string, ref ProcessRef, clauses ...store.Clause) (*session, *process, error) {
	row, err := s.find(ctx, caller, action, ref.SessionID)
	if err != nil {
		return nil, nil, err
	}
	p, err := s.loadProcess(ctx, row, ref.ProcessID, clauses...)
	return row, p, err
}

// GetProcess returns one command.
func (s *Service) GetProcess(ctx context.Context, caller *tenants.Caller, ref ProcessRef) (*sdk.Process, error) {
	_, p, err := s.findProcess(ctx, caller, sdk.ActionCommandsRead, ref, withoutOutput)
	return store.Show(p, err)
}

// ListProcesses returns a page of a session's commands.
func (s *Service) ListProcesses(ctx context.Context, caller *tenants.Caller, sessionID, state string, paging store.Paging) (*sdk.Page[sdk.Process], error) {
	row, err := s.find(ctx, caller, sdk.ActionCommandsRead, sessionID)
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (*sdk.Page[sdk.Process], error) {
		return store.Page[process](tx, paging, inSession(row.ID), withoutOutput, store.If(state != "", store.Where("state = ?", state)))
	})
}
