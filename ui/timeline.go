package ui

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// story leaves out lookups, reads and other bookkeeping.
const story = "session,task.mark,command.start,command.exit,file.transfer,artifact.create,process.exec,process.privilege," +
	"egress.request,egress.connect,egress.cut,approval,model,agent,finding,kill,gap,api.refusal," +
	"snapshot.create,snapshot.delete,volume,link,port.open,port.request"

var timelineViews = map[string]sdk.RecordFilter{
	"":          {Types: []string{story}},
	"commands":  {Types: []string{"command.start,command.exit,process"}},
	"requests":  {Types: []string{"egress,link,port"}},
	"state":     {Types: []string{"session.pause,session.resume,session.fork,snapshot,volume"}},
	"denied":    {Outcome: sdk.OutcomeDenied},
	"decisions": {Types: []string{"approval,kill,finding,session.narrow,task.mark"}},
	"agent":     {Types: []string{"model,agent"}},
}

func (v *visit) timelineFilter(newest bool) sdk.RecordFilter {
	filter := timelineViews[v.field("show")]
	filter.SessionID, filter.Newest = v.id(), newest
	return filter
}

func (v *visit) timeline() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	return v.timelinePage(s, got(v.Audit.Search(v.ctx, v.caller, v.timelineFilter(true), v.paging()))(v))
}

// laterEvents returns what came after the cursor, and what will ask for the next.
func (v *visit) laterEvents() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	later := got(v.Audit.Search(v.ctx, v.caller, v.timelineFilter(false), store.Paging{Cursor: v.field("cursor"), Limit: 200}))(v).Items
	if len(later) == 0 {
		v.w.Header().Set("HX-Reswap", "none")
	}
	slices.Reverse(later)
	return v.laterRecords(s, later)
}

func (v *visit) afterNewest(records []sdk.Record) string {
	var cursor string
	if len(records) > 0 {
		cursor = strconv.FormatInt(records[0].Index, 10)
	}
	return v.to("sessions", v.id(), "events") + query("show", v.field("show"), "cursor", cursor)
}

// process is a program as the kernel saw it start.
type process struct {
	sdk.Record
	wire.Exec
	depth    int
	children []*process
}

func (v *visit) processes() templ.Component {
	s := v.session()
	if v.err != nil {
		return nil
	}
	page := v.recordsOf(s.ID, store.Paging{Cursor: v.field("cursor"), Limit: 500}, wire.RecordExec)
	return v.processesPage(s, processTree(page.Items), page.NextCursor)
}

// processTree puts a program under the one that it replaced, or else under its parent's.
func processTree(execs []sdk.Record) []*process {
	const deepest = 16
	top, byPID := &process{}, map[int32]*process{}
	for _, record := range execs {
		p := &process{Record: record, Exec: render.Detail[wire.Exec](record)}
		parent := cmp.Or(byPID[p.PPID], top)
		if replaced := byPID[p.PID]; replaced != nil && replaced.PPID == p.PPID {
			parent = replaced
		}
		parent.children, p.depth = append(parent.children, p), parent.depth+1
		if !record.Erased {
			byPID[p.PID] = either(p.depth < deepest, p, parent)
		}
	}
	return top.children
}

func (p *process) commandLine() string {
	if len(p.Argv) == 0 {
		return either(p.Erased, "(erased)", "(its arguments could not be read)")
	}
	return line(text.Clip(render.CommandLine(sdk.CommandStart{Argv: p.Argv}), 500))
}
