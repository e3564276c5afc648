package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// terminal needs inline styles, which xterm.js writes for its colours.
func (v *visit) terminal() templ.Component {
	v.ok(v.caller.Require(sdk.ActionCommandsRun))
	v.setPolicy("", " 'unsafe-inline'")
	return v.terminalPage(v.session())
}

// recordings needs WebAssembly, in which the player's terminal is written.
func (v *visit) recordings() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	v.setPolicy(" 'wasm-unsafe-eval'", "")
	page := v.recordsOf(s.ID, store.Paging{Cursor: v.field("cursor"), Limit: 500}, sdk.RecordCommandStart)
	var all []recording
	var chosen *recording
	for _, record := range page.Items {
		if start := render.Detail[sdk.CommandStart](record); start.TTY != nil {
			all = append(all, recording{record, start.ProcessID, v.api("sessions/" + s.ID + "/processes/" + start.ProcessID + "/recording")})
			if last := all[len(all)-1]; chosen == nil || last.processID == v.field("play") {
				chosen = &last
			}
		}
	}
	return v.recordingsPage(s, all, chosen, page.NextCursor)
}

type recording struct {
	sdk.Record
	processID, address string
}
