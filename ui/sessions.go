package ui

import (
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (v *visit) sessions() templ.Component {
	filter := sdk.SessionFilter{
		States: v.words("state"), Text: text.Clip(v.field("text"), 256), Template: v.field("template"), Customer: v.field("customer"),
		Labels: v.pairs("label"), Since: v.instant("since"), Until: v.instant("until"),
	}
	return v.sessionsPage(got(v.Sessions.List(v.ctx, v.caller, filter, v.paging()))(v))
}

func (v *visit) session() *sdk.Session { return got(v.Sessions.Get(v.ctx, v.caller, v.id()))(v) }

func (v *visit) endSession() templ.Component {
	v.ok(v.Sessions.Delete(v.ctx, v.caller, v.id()))
	return v.then()
}

func (v *visit) endByLabel() templ.Component {
	if labels := v.pairs("label"); v.err == nil {
		got(v.Sessions.DeleteByLabel(v.ctx, v.caller, labels))(v)
	}
	return v.then()
}

func (v *visit) narrow() templ.Component {
	return v.applied(got(v.Sessions.Narrow(v.ctx, v.caller, v.id(), v.source()))(v))
}

func (v *visit) extend() templ.Component {
	if minutes := v.between("minutes", 1, 7*24*60); v.err == nil {
		got(v.Sessions.Extend(v.ctx, v.caller, v.id(), time.Duration(minutes)*time.Minute))(v)
	}
	return v.then()
}

func (v *visit) repin() templ.Component {
	if s := v.session(); v.err == nil {
		return v.applied(got(v.Sessions.Repin(v.ctx, v.caller, s.TaskID))(v))
	}
	return nil
}

var sessionTabs = []entry{
	{label: "Timeline", needs: sdk.ActionEvidenceRead},
	{label: "Processes", path: "processes", needs: sdk.ActionEvidenceRead},
	{label: "Resources", path: "resources", needs: sdk.ActionSessionsRead},
	{label: "Commands", path: "commands", needs: sdk.ActionCommandsRead},
	{label: "Code", path: "code", needs: sdk.ActionCommandsRun},
	{label: "Terminal", path: "terminal", needs: sdk.ActionCommandsRun},
	{label: "Files", path: "files", needs: sdk.ActionFilesRead},
	{label: "Artifacts", path: "artifacts", needs: sdk.ActionEvidenceRead},
	{label: "Recordings", path: "recordings", needs: sdk.ActionEvidenceRead},
	{label: "State", path: "state", needs: sdk.ActionSessionsRead},
	{label: "Links", path: "links", needs: sdk.ActionSessionsRead},
	{label: "Controls", path: "controls", needs: sdk.ActionSessionsRead},
}

func (v *visit) resources() templ.Component {
	s := v.session()
	if v.err != nil || s.EndedAt != nil || s.StartedAt == nil || s.PausedAt != nil {
		return v.resourcesPage(s, nil)
	}
	cpu := series{title: "CPUs", ceiling: s.CPUs, slots: 60, format: figure[float64], headline: "–"}
	memory := series{title: "Memory", ceiling: float64(s.MemoryMiB << 20), slots: 60, format: size[float64], headline: "–"}
	for _, sample := range got(v.Sessions.Metrics(v.ctx, v.caller, s.ID))(v).Samples {
		cpu.add(sample.Time, sample.CPUs)
		memory.add(sample.Time, float64(sample.MemoryBytes))
		cpu.headline, memory.headline = figure(sample.CPUs)+" of "+figure(s.CPUs), size(sample.MemoryBytes)+" of "+size(memory.ceiling)
	}
	return v.resourcesPage(s, []series{cpu, memory})
}

type controls struct {
	task     *sdk.Task
	envelope sdk.Envelope
	// layers are what a request has to pass, all of them.
	layers []sdk.Policy
	grants []sdk.Approval
}

func (v *visit) controls() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	c := controls{
		task:   got(v.Sessions.GetTask(v.ctx, v.caller, s.TaskID))(v),
		layers: got(v.Sessions.Layers(v.ctx, v.caller, s.ID))(v).Items,
		grants: got(v.Sessions.Approvals.List(v.ctx, v.caller, sdk.ApprovalFilter{TaskID: s.TaskID, State: sdk.ApprovalStanding}, v.paging()))(v).Items,
	}
	for _, start := range v.recordsOf(s.ID, store.Paging{Limit: 1}, sdk.RecordSessionStart).Items {
		c.envelope = render.Detail[sdk.Envelope](start)
	}
	return v.controlsPage(s, c)
}

// recordsOf returns a session's records of some types, oldest first.
func (v *visit) recordsOf(sessionID string, paging store.Paging, types ...string) *sdk.Page[sdk.Record] {
	return got(v.Audit.Search(v.ctx, v.caller, sdk.RecordFilter{SessionID: sessionID, Types: types}, paging))(v)
}
