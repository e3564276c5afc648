package ui

import (
	"cmp"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) findings() templ.Component {
	filter := sdk.FindingFilter{State: cmp.Or(v.field("state"), "open"), Severity: v.field("severity")}
	return v.findingsPage(got(v.Audit.PeekFindings(v.ctx, v.caller, filter, v.paging()))(v))
}

func (v *visit) acknowledge() templ.Component {
	if request := (sdk.Acknowledgement{Note: v.field("note")}); v.valid(request) {
		got(v.Audit.Acknowledge(v.ctx, v.caller, v.id(), request))(v)
	}
	return v.then()
}
