package sessions

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// callTimeout bounds a call that the guest agent should answer at once.
const callTimeout = time.Minute

// Start runs a command and returns its output from the first byte. Closing the
// stream leaves the command running.
func (s *Service) Start(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ProcessRequest, idempotencyKey string) (*Stream, error) {
	stream, err := s.startCommand(ctx, caller, sessionID, request, idempotencyKey)
	if err == nil {
		stream.storePID()
	}
	return stream, err
}

func (s *Service) startCommand(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ProcessRequest, idempotencyKey string) (*Stream, error) {
	start, err := newStart(request)
	if err != nil {
		return nil, err
	}
	return s.start(ctx, caller, sessionID, start, request, idempotencyKey)
}

// storePIDLater spares a quick command a transaction.
func (s *Stream) storePIDLater() {
	timer := time.AfterFunc(50*time.Millisecond, s.storePID)
	s.ended = timer.Stop
}

// storePID can fail quietly, since the command's result brings its PID too.
func (s *Stream) storePID() {
	if s.PID != 0 {
		_ = s.box.service.DB.Update(context.Background(), s.box.scope(), func(tx *store.Tx) error {
			_, err := store.Change[process](tx, store.Set{"pid": s.PID}, inSession(s.box.ID), store.ByID(s.ProcessID))
			return err
		})
	}
}

// start takes the request as it was sent too, which is what a retry repeats.
func (s *Service) start(ctx context.Context, caller *tenants.Caller, sessionID string, start wire.StartProcess, request any, idempotencyKey string) (*Stream, error) {
	box, err := s.findAndReach(ctx, caller, sdk.ActionCommandsRun, sessionID)
	if err != nil {
		return nil, err
	}
	p := &process{
		SessionID: box.ID, ID: start.ID, Holder: box.Holder, State: sdk.ProcessRunning, Command: start.Command, Argv: start.Argv,
		RunAs: start.User, TTY: start.TTY != nil, ContextID: describeStart(start).ContextID, StartedAt: store.Now(),
	}
	p.StoredBytes = p.commandBytes()
	attempt := caller.Attempt(idempotencyKey)
	input, err := s.Evidence.Stage(ctx, box.TenantID, start.Stdin[:min(len(start.Stdin), keptInput)])
	if err != nil {
		return nil, err
	}
	defer s.Evidence.Discard(ctx, box.TenantID, input)
	var earlierID string
	err = s.DB.Update(ctx, box.scope(), func(tx *store.Tx) (err error) {
		// First, because it may take the tenant's lock.
		fits := s.fitStored(tx, box.session, p.StoredBytes)
		if earlierID, err = attempt.Claim(tx, p.ID, box.ID, request); err != nil || earlierID != "" {
			return err
		}
		if err := cmp.Or(fits, s.pass(tx, caller, box.session, commandStep(start))); err != nil {
			return err
		}
		return cmp.Or(s.appendWith(tx, box.session, box.deed(caller, sdk.RecordCommandStart, describeStart(start)), input), store.Insert(tx, p))
	})
	if err != nil {
		return nil, err
	}
	if earlierID != "" {
		return s.attach(ctx, box.session, earlierID, 0)
	}

	// The start is seen through even if the caller leaves, so that the row is true.
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stream, startErr := box.openStream(detached, p.ID, 0, http.MethodPost, "/processes", start)
	if startErr != nil {
		defer cancel()
		err = s.DB.Update(detached, box.scope(), func(tx *store.Tx) error {
			if _, refused := errors.AsType[*wire.Error](startErr); refused {
				s.Evidence.Note(tx, box.draft(sdk.RecordCommandExit, sdk.OutcomeFailed, sdk.CommandExit{ProcessID: p.ID, Error: startErr.Error()}))
			}
			return noteFailedStart(tx, p, attempt, startErr)
		})
		return nil, cmp.Or(box.explain(ctx, startErr), err)
	}
	stream.ctx, stream.release = ctx, cancel
	context.AfterFunc(ctx, cancel)
	return stream, nil
}

func describeStart(start wire.StartProcess) sdk.CommandStart {
	described := sdk.CommandStart{
		ProcessID: start.ID, Command: start.Command, Argv: start.Argv, EnvNames: slices.Sorted(maps.Keys(ownEnv(start))), Cwd: start.Cwd, User: start.User,
		TimeoutSeconds: start.Timeout.Seconds(), StdinBytes: len(start.Stdin), StdinOpen: start.StdinOpen, TTY: (*sdk.TTYSize)(start.TTY),
	}
	if start.Cell != nil {
		described.ContextID = start.Cell.ContextID
	}
	return described
}

// ownEnv is the variables that the caller gave a command or a cell.
func ownEnv(start wire.StartProcess) map[string]string {
	if start.Cell != nil {
		return start.Cell.Env
	}
	return start.Env
}

func noteFailedStart(tx *store.Tx, p *process, attempt store.Attempt, startErr error) error {
	if _, refused := errors.AsType[*wire.Error](startErr); !refused {
		lost := wire.Errorf(wire.CodeSandboxError, "the link to the worker broke while the command was starting")
		return loseProcesses(tx, p.SessionID, lost, store.ByID(p.ID))
	}
	_, err := store.Delete[process](tx, inSession(p.SessionID), store.ByID(p.ID))
	return errors.Join(err, attempt.Release(tx))
}

func newStart(request sdk.ProcessRequest) (wire.StartProcess, error) {
	start := wire.StartProcess{
		ID: ids.New("prc"), Argv: request.Argv, Command: request.Command, Env: request.Env, Cwd: request.Cwd,
		User: request.User, Stdin: []byte(request.Stdin), StdinOpen: request.StdinOpen,
		Timeout: time.Duration(request.TimeoutSeconds * float64(time.Second)),
	}
	if request.TTY != nil {
		start.TTY = new(ttySize(*request.TTY))
	}
	if request.Encoding == sdk.EncodingBase64 {
		var err error
		if start.Stdin, err = base64.StdEncoding.DecodeString(request.Stdin); err != nil {
			return start, problem.Invalid("stdin", "%v", err)
		}
	}
	return start, checkCommand(request)
}

func ttySize(size sdk.TTYSize) wire.TTYSize {
	return wire.TTYSize{Rows: cmp.Or(size.Rows, 24), Cols: cmp.Or(size.Cols, 80)}
}

// StartInBackground runs a command without following it.
func (s *Service) StartInBackground(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ProcessRequest, idempotencyKey string) (*sdk.Process, error) {
	stream, err := s.Start(ctx, caller, sessionID, request, idempotencyKey)
	if err != nil {
		return nil, err
	}
	stream.Close()
	return store.Show(s.loadProcess(ctx, stream.box.session, stream.ProcessID, withoutOutput))
}

// Exec runs a command and returns its result.
func (s *Service) Exec(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ExecRequest, idempotencyKey string) (*sdk.ExecResult, error) {
	stream, err := s.startCommand(ctx, caller, sessionID, sdk.ProcessRequest{ExecRequest: request}, idempotencyKey)
	if err != nil {
		return nil, err
	}
	stream.storePIDLater()
	return stream.collect(request.Encoding)
}

// Result returns what is stored of a finished command.
func (s *Service) Result(ctx context.Context, caller *tenants.Caller, ref ProcessRef, encoding string) (*sdk.ExecResult, error) {
	row, p, err := s.findProcess(ctx, caller, sdk.ActionCommandsRead, ref)
	if err != nil {
		return nil, err
	}
	if p.State == sdk.ProcessRunning {
		return nil, problem.New(sdk.CodeProcessRunning, "the process is still running; attach to its output to wait for it")
	}
	if err := s.allow(ctx, caller, row, "command.read", sdk.CommandControl{ProcessID: p.ID}); err != nil {
		return nil, err
	}
	return s.replay(ctx, row, p, 0).collect(encoding)
}

func withCallTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, callTimeout, unanswered())
}

func unanswered() error {
	return problem.New(sdk.CodeSandboxError, "the sandbox did not answer within %s", callTimeout)
}
