package ui

import (
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) retention() templ.Component {
	return v.retentionPage(got(v.Audit.GetRetention(v.ctx, v.caller))(v), got(v.Audit.ListHolds(v.ctx, v.caller, v.paging()))(v))
}

func (v *visit) setRetention() templ.Component {
	if request := (sdk.Retention{Seconds: v.between("days", 1, 36500) * day}); v.valid(request) {
		got(v.Audit.SetRetention(v.ctx, v.caller, request))(v)
	}
	return v.then()
}

func (v *visit) placeHold() templ.Component {
	request := sdk.HoldRequest{SessionID: v.field("on"), Reason: v.field("reason")}
	if strings.HasPrefix(request.SessionID, "tsk_") {
		request.TaskID, request.SessionID = request.SessionID, ""
	}
	if v.valid(request) {
		got(v.Audit.PlaceHold(v.ctx, v.caller, request, ""))(v)
	}
	return v.then()
}

func (v *visit) releaseHold() templ.Component {
	v.ok(v.Audit.ReleaseHold(v.ctx, v.caller, v.id()))
	return v.then()
}
