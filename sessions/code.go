package sessions

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const maxCode = 1 << 20

var languages = []string{sdk.LanguagePython, sdk.LanguageJavaScript, sdk.LanguageBash}

// ContextRef names a context. Contexts live in the sandbox, so they go wherever its memory does.
type ContextRef struct {
	SessionID string `path:"id"`
	ContextID string `path:"context_id" doc:"Or a language, for its default context"`
}

func checkLanguage(language string) error {
	if language != "" && !slices.Contains(languages, language) {
		return problem.Invalid("language", "%.40q is not one of python, javascript and bash", language)
	}
	return nil
}

func checkContextID(id string) error {
	if !ids.Valid(id) && !slices.Contains(languages, id) {
		return problem.New(sdk.CodeContextNotFound, "no such context")
	}
	return nil
}

// StartCode runs a cell. It is a command to gates, quotas and the evidence, and can be signalled and attached to as one.
func (s *Service) StartCode(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.CodeRequest, idempotencyKey string) (*Stream, error) {
	if request.Language != "" && request.ContextID != "" {
		return nil, problem.Invalid("context_id", "give either language or context_id, not both")
	}
	cell := &wire.Cell{ContextID: cmp.Or(request.ContextID, request.Language, sdk.LanguagePython), Env: request.Env}
	if err := cmp.Or(checkLanguage(request.Language), checkContextID(cell.ContextID), checkText("code", request.Code, maxCode), checkEnv(request.Env)); err != nil {
		return nil, err
	}
	start := wire.StartProcess{ID: ids.New("prc"), Command: request.Code, Cell: cell, Timeout: time.Duration(request.TimeoutSeconds * float64(time.Second))}
	stream, err := s.start(ctx, caller, sessionID, start, request, idempotencyKey)
	if err == nil {
		stream.storePIDLater()
	}
	return stream, err
}

// RunCode runs a cell and returns its result.
func (s *Service) RunCode(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.CodeRequest, idempotencyKey string) (*sdk.CodeResult, error) {
	stream, err := s.StartCode(ctx, caller, sessionID, request, idempotencyKey)
	if err != nil {
		return nil, err
	}
	return stream.collectAll(sdk.EncodingUTF8)
}

// contextCall is a call on the guest agent's contexts.
type contextCall struct {
	method, path, record string
	detail               sdk.CodeContext
	request, reply       any
}

func (s *Service) callOnContexts(ctx context.Context, caller *tenants.Caller, action, sessionID string, call contextCall) error {
	ctx, cancel := withCallTimeout(ctx)
	defer cancel()
	box, err := s.findAndReach(ctx, caller, action, sessionID)
	if err != nil {
		return err
	} else if err := s.allow(ctx, caller, box.session, call.record, call.detail); err != nil {
		return err
	}
	return box.explain(ctx, box.worker.Ask(ctx, call.method, box.agentPath("/contexts"+call.path), call.request, call.reply, 8*wire.MaxAnswer))
}

// CreateContext starts no process, so no gate holds it. The first cell does that.
func (s *Service) CreateContext(ctx context.Context, caller *tenants.Caller, sessionID string, request sdk.ContextRequest, idempotencyKey string) (*sdk.CodeContext, error) {
	if err := cmp.Or(checkLanguage(request.Language), checkText("cwd", request.Cwd, maxPath), checkText("user", request.User, maxPath)); err != nil {
		return nil, err
	}
	wanted := sdk.CodeContext{ID: ids.New("ctx"), Language: cmp.Or(request.Language, sdk.LanguagePython), Cwd: request.Cwd, User: request.User}
	if attempt := caller.Attempt(idempotencyKey); attempt.Key != "" {
		wanted.ID = ids.Derive("ctx", attempt.CallerID, attempt.Key, wanted.Language, wanted.Cwd, wanted.User)
	}
	var made wire.CodeContext
	err := s.callOnContexts(ctx, caller, sdk.ActionCommandsRun, sessionID, contextCall{
		method: http.MethodPost, record: "context.create", detail: wanted, request: wire.CodeContext(wanted), reply: &made,
	})
	wanted.Cwd = made.Cwd
	return &wanted, err
}

// ListContexts returns all of a session's contexts, in one page.
func (s *Service) ListContexts(ctx context.Context, caller *tenants.Caller, sessionID string) (*sdk.Page[sdk.CodeContext], error) {
	var listed [wire.MaxContexts + 3]*sdk.CodeContext // decoding drops what does not fit
	err := s.callOnContexts(ctx, caller, sdk.ActionCommandsRead, sessionID, contextCall{method: http.MethodGet, record: "context.list", reply: &listed})
	page := &sdk.Page[sdk.CodeContext]{Items: []sdk.CodeContext{}}
	for _, found := range listed {
		if found != nil {
			page.Items = append(page.Items, *found)
		}
	}
	return page, err
}

func (s *Service) changeContext(ctx context.Context, caller *tenants.Caller, ref ContextRef, method, path, record string) error {
	if err := checkContextID(ref.ContextID); err != nil {
		return err
	}
	return s.callOnContexts(ctx, caller, sdk.ActionCommandsRun, ref.SessionID, contextCall{
		method: method, path: "/" + ref.ContextID + path, record: record, detail: sdk.CodeContext{ID: ref.ContextID},
	})
}

// InterruptContext stops the cell that is running, and keeps the variables.
func (s *Service) InterruptContext(ctx context.Context, caller *tenants.Caller, ref ContextRef) error {
	return s.changeContext(ctx, caller, ref, http.MethodPost, "/interrupt", "context.interrupt")
}

// RestartContext ends a context's cells and processes, and forgets its variables.
func (s *Service) RestartContext(ctx context.Context, caller *tenants.Caller, ref ContextRef) error {
	return s.changeContext(ctx, caller, ref, http.MethodPost, "/restart", "context.restart")
}

// DeleteContext ends a context.
func (s *Service) DeleteContext(ctx context.Context, caller *tenants.Caller, ref ContextRef) error {
	return s.changeContext(ctx, caller, ref, http.MethodDelete, "", "context.delete")
}
