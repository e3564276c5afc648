package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) tasks() templ.Component {
	return v.tasksPage(got(v.Sessions.ListTasks(v.ctx, v.caller, sdk.TaskFilter{State: v.field("state")}, v.paging()))(v))
}

func (v *visit) task() templ.Component {
	return v.taskPage(
		got(v.Sessions.GetTask(v.ctx, v.caller, v.id()))(v),
		got(v.Sessions.List(v.ctx, v.caller, sdk.SessionFilter{TaskID: v.id()}, everything))(v).Items,
		got(v.Sessions.ListTokens(v.ctx, v.caller, v.id(), v.paging()))(v))
}

func (v *visit) endTask() templ.Component {
	v.ok(v.Sessions.EndTask(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) revokeToken() templ.Component {
	v.ok(v.Sessions.RevokeToken(v.ctx, v.caller, v.id(), v.r.PathValue("token")))
	return v.then()
}
