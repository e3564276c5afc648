// Package sessions is what every front door calls: it starts and ends tasks and
// sessions within their quotas, runs their commands and reaches their files and ports.
// It also owns the queue, kills, pauses, snapshots and volumes.
//
// It writes the desired state to SQL and then tells the worker, whose reports
// come back through observe. A message that is lost is made good by the
// worker's next sync.
package sessions

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// Service is the session layer.
type Service struct {
	DB        *store.DB
	Scheduler *scheduler.Scheduler
	Tenants   *tenants.Service
	Approvals *approvals.Service
	Templates *templates.Service
	Evidence  *evidence.Log
	Log       *slog.Logger
	// ResultRetention is how long a finished command's result is kept.
	ResultRetention time.Duration
	// ReleaseGate fails unless a session under those revisions of a policy may start on that worker.
	ReleaseGate func(tx *store.Tx, policyName, template string, ground scheduler.Ground, granting []wire.Layer) error
	// BuildShipped starts the build of a shipped template, unless one is running. The function waits for it.
	BuildShipped func(ctx context.Context, caller *tenants.Caller, name string) (wait func(context.Context) error, _ error)
	// LinkDomain is where links' hosts are made. Without one, there are no links.
	LinkDomain string

	buffers  bufferBudgets
	traffic  traffic
	typists  typists
	lanes    turns.ByKey
	launches launches
	primers  primers
	warmth   scheduler.Warmth
	disks    turns.ByKey
	staging  turns.ByKey
}

// visibleTo limits a task token to its task, and to the sessions that it names.
func visibleTo(caller *tenants.Caller, clauses ...store.Clause) []store.Clause {
	return append(clauses,
		store.If(caller.TaskID != "", inTask(caller.TaskID)),
		store.If(len(caller.SessionIDs()) > 0, store.Where("id IN ?", caller.SessionIDs())))
}

// find is the way to a session for every caller's request. One that they may not
// see answers as one that does not exist.
func (s *Service) find(ctx context.Context, caller *tenants.Caller, action, id string) (*session, error) {
	return tenants.Read(ctx, s.DB, caller, action, func(tx *store.Tx) (*session, error) {
		row, err := store.Find[session](tx, "session", id, visibleTo(caller)...)
		if err != nil {
			return nil, err
		}
		return row, row.keepUndisturbed(caller, action)
	})
}

// sandbox is the way to a running session's worker.
type sandbox struct {
	*session
	service *Service
	worker  *wire.Client
}

// reach fails unless the session is running and its worker is connected.
func (s *Service) reach(ctx context.Context, row *session) (*sandbox, error) {
	if err := row.requireRunning(); err != nil {
		return nil, err
	}
	worker, err := s.Scheduler.Reach(ctx, row.WorkerID, tunnel.Data)
	if err != nil {
		return nil, fromWire(err)
	}
	return &sandbox{row, s, worker}, nil
}

func (s *Service) findAndReach(ctx context.Context, caller *tenants.Caller, action, id string) (*sandbox, error) {
	row, err := s.find(ctx, caller, action, id)
	if err != nil {
		return nil, err
	}
	return s.wakeAndReach(ctx, caller, row)
}

func (s *Service) wakeAndReach(ctx context.Context, caller *tenants.Caller, row *session) (*sandbox, error) {
	row, err := s.wake(ctx, caller, row)
	if err != nil {
		return nil, err
	}
	return s.reach(ctx, row)
}

// agentPath is where the worker relays a call to the guest agent.
func (b *sandbox) agentPath(path string) string { return b.ref().Path() + "/agent" + path }

// explain turns a failed call on the worker into the API's error.
func (b *sandbox) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	} else if errors.Is(err, wire.ErrCutShort) {
		err = b.causeOfBreak(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reported, answered := errors.AsType[*wire.Error](err)
	if answered && reported.End != nil && reported.Code != wire.CodePaused {
		// The caller may ask for the session before the worker's own report is in.
		if _, err := b.service.observe(ctx, b.session, wire.Observation{Ref: b.ref(), Phase: wire.PhaseEnding, End: reported.End}); err != nil {
			return err
		}
	}
	if !answered || reported.End != nil || reported.Code == wire.CodeUnavailable || reported.Code == wire.CodeQuarantined {
		if current, err := b.service.reload(ctx, b.session); err == nil && current.State != sdk.StateRunning {
			return current.requireRunning()
		}
	}
	return fromWire(err)
}

// causeOfBreak asks the worker again, since a broken answer carries no cause. If all is well there, the agent broke it.
func (b *sandbox) causeOfBreak(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if answer, err := b.worker.Open(ctx, http.MethodGet, b.agentPath("/info"), nil); err == nil {
		_ = answer.Close()
	} else if ctx.Err() == nil {
		return err
	}
	return wire.Errorf(wire.CodeSandboxError, "the sandbox's agent broke off its answer")
}

func fromWire(err error) *sdk.Problem {
	reported, ok := errors.AsType[*wire.Error](err)
	if !ok {
		return problem.New(sdk.CodeWorkerUnavailable, "the link to the session's worker broke")
	}
	if reported.End != nil && reported.Code != wire.CodePaused {
		return endedProblem(*reported.End)
	}
	return problem.New(reported.Code, "%s", reported.Message)
}

func endedProblem(end wire.End) *sdk.Problem {
	ended := problem.New(sdk.CodeSessionEnded, "the session has ended: %s", end.Reason)
	if end.Detail != "" {
		ended.Detail += ": " + end.Detail
	}
	ended.EndReason = end.Reason
	return ended
}
