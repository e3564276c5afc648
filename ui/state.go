package ui

import (
	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) state() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	return v.statePage(s, got(v.Sessions.ListSnapshots(v.ctx, v.caller, s.ID, v.paging()))(v), v.mountsOf(s))
}

// usable is true of a session that is running, or can be resumed.
func usable(s *sdk.Session) bool { return s.State == sdk.StateRunning || s.State == sdk.StatePaused }

func (v *visit) pause() templ.Component {
	if request := (sdk.PauseRequest{KeepSeconds: v.number("keep_seconds"), Wake: v.field("wake") != "", DiskOnly: v.field("disk_only") != ""}); v.valid(request) {
		got(v.Sessions.Pause(v.ctx, v.caller, v.id(), request))(v)
	}
	return v.then()
}

func (v *visit) resume() templ.Component {
	if request := (sdk.ResumeRequest{TimeoutSeconds: v.number("timeout_seconds"), RequireMemory: v.field("require_memory") != ""}); v.valid(request) {
		got(v.Sessions.Resume(v.ctx, v.caller, v.id(), request))(v)
	}
	return v.then()
}

func (v *visit) rollback() templ.Component {
	if request := (sdk.RollbackRequest{Snapshot: v.field("snapshot")}); v.valid(request) {
		got(v.Sessions.Rollback(v.ctx, v.caller, v.id(), request))(v)
	}
	return v.then("sessions", v.id())
}

func (v *visit) fork() templ.Component {
	if request := (sdk.ForkRequest{Count: int(v.between("count", 1, 100)), TimeoutSeconds: v.number("timeout_seconds")}); v.valid(request) {
		return v.forked(got(v.Sessions.Fork(v.ctx, v.caller, v.id(), request, ""))(v).All())
	}
	return nil
}
