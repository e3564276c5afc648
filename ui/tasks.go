package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) tasks() templ.Component {
	return v.tasksPage(got(v.Sessions.ListTasks(v.ctx, v.caller, sdk.TaskFilter{State: v.field("state"), Customer: v.field("customer"), OwnerID: v.field("owner_id")}, v.paging()))(v))
}

func (v *visit) task() templ.Component {
	return v.taskPage(
		got(v.Sessions.GetTask(v.ctx, v.caller, v.id()))(v),
		got(v.Sessions.List(v.ctx, v.caller, sdk.SessionFilter{TaskID: v.id()}, everything))(v).Items,
		got(v.Sessions.ListTokens(v.ctx, v.caller, v.id(), v.paging()))(v))
}

func (v *visit) createTask() templ.Component {
	request := sdk.TaskRequest{Purpose: v.field("purpose"), Customer: v.field("customer"), Policy: v.field("policy"), TimeoutSeconds: v.number("timeout_seconds"), Budget: v.quota()}
	if !v.valid(request) {
		return nil
	}
	return v.then("tasks", got(v.Sessions.CreateTask(v.ctx, v.caller, request, ""))(v).ID)
}

func (v *visit) mintToken() templ.Component {
	request := sdk.TokenRequest{Actions: v.checked("actions"), SessionIDs: v.checked("session_ids"), TTLSeconds: v.number("ttl_seconds")}
	if len(request.Actions) == 0 { // to the service, that would mean all
		v.ok(problem.Invalid("actions", "tick at least one"))
	}
	if !v.valid(request) {
		return nil
	}
	return shownOnce("This is the token.", got(v.Sessions.MintToken(v.ctx, v.caller, v.id(), request, ""))(v).Token)
}

func liveIDs(sessions []sdk.Session) (live []string) {
	for _, s := range sessions {
		if s.EndedAt == nil {
			live = append(live, s.ID)
		}
	}
	return live
}

func (v *visit) endTask() templ.Component {
	v.ok(v.Sessions.EndTask(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) revokeToken() templ.Component {
	v.ok(v.Sessions.RevokeToken(v.ctx, v.caller, v.id(), v.r.PathValue("token")))
	return v.then()
}
