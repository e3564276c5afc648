package ui

import (
	"context"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// languages are values and their labels. Each is also the ID of its default context.
var languages = []string{sdk.LanguagePython, "Python", sdk.LanguageJavaScript, "JavaScript", sdk.LanguageBash, "Bash"}

func (v *visit) cells() templ.Component {
	s := v.session()
	if !v.ok(v.caller.Require(sdk.ActionCommandsRun)) || s.State != sdk.StateRunning {
		return v.cellsPage(s, nil, nil)
	}
	contexts, choices := got(v.Sessions.ListContexts(v.ctx, v.caller, s.ID))(v).Items, append([]string{}, languages...)
	for _, c := range contexts {
		choices = including(choices, c.ID)
	}
	return v.cellsPage(s, contexts, choices)
}

func (v *visit) runCell() templ.Component {
	request := sdk.CodeRequest{Code: v.document("code"), ContextID: v.field("context_id"), Env: v.pairs("env"), TimeoutSeconds: v.decimal("timeout_seconds")}
	if !v.valid(request) {
		return nil
	}
	return cellResult(got(v.Sessions.RunCode(v.ctx, v.caller, v.id(), request, ""))(v))
}

func (v *visit) createContext() templ.Component {
	if request := (sdk.ContextRequest{Language: v.field("language"), Cwd: v.field("cwd"), User: v.field("user")}); v.valid(request) {
		got(v.Sessions.CreateContext(v.ctx, v.caller, v.id(), request, ""))(v)
	}
	return v.then()
}

func (v *visit) interruptContext() templ.Component { return v.onContext(v.Sessions.InterruptContext) }
func (v *visit) restartContext() templ.Component   { return v.onContext(v.Sessions.RestartContext) }
func (v *visit) deleteContext() templ.Component {
	v.onContext(v.Sessions.DeleteContext)
	return v.then()
}

// onContext keeps the page, which may hold a cell that is being written.
func (v *visit) onContext(act func(context.Context, *tenants.Caller, sessions.ContextRef) error) templ.Component {
	v.ok(act(v.ctx, v.caller, sessions.ContextRef{SessionID: v.id(), ContextID: v.field("context_id")}))
	return hint("Done.")
}
