package ui

import (
	"cmp"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// periods are hours and their labels.
var periods = []string{"", "Any time", "1", "The last hour", "24", "The last day", "168", "The last week", "720", "The last 30 days"}

func (v *visit) since() time.Time {
	if hours := min(v.number("hours"), 1<<20); hours > 0 {
		return time.Now().Add(-time.Duration(hours) * time.Hour)
	}
	return time.Time{}
}

func (v *visit) recordAt(index int64) string { return v.to("evidence", strconv.FormatInt(index, 10)) }

func (v *visit) recordFilter() sdk.RecordFilter {
	return sdk.RecordFilter{
		SessionID: v.field("session_id"), Types: v.words("type"), Source: v.field("source"), Outcome: v.field("outcome"),
		Destination: v.field("destination"), Text: v.field("text"), Secret: v.field("secret"), TaskID: v.field("task_id"), Newest: true,
		ActorID: v.field("actor_id"), Image: v.field("image"), Policy: v.field("policy"), Since: cmp.Or(v.instant("since"), v.since()), Until: v.instant("until"),
	}
}

func (v *visit) evidence() templ.Component {
	page := got(v.Audit.Search(v.ctx, v.caller, v.recordFilter(), v.paging()))(v)
	if v.partial() {
		return v.foundRows(page)
	}
	return v.evidencePage(page, got(v.Audit.Checkpoint(v.ctx, v.caller))(v))
}

// further is the address of this search's next step, after it has found so many.
func (v *visit) further(cursor string, found int64) string {
	values := v.r.URL.Query()
	values.Set("cursor", cursor)
	values.Set("found", strconv.FormatInt(found, 10))
	return v.to("evidence") + "?" + values.Encode()
}

// exportOfSearch is the address of all that the search finds.
func (v *visit) exportOfSearch(format string) string {
	f := v.recordFilter()
	return v.api("events/export", "format", format, "session_id", f.SessionID, "type", strings.Join(f.Types, ","), "source", f.Source, "outcome", f.Outcome,
		"destination", f.Destination, "text", f.Text, "secret", f.Secret, "task_id", f.TaskID,
		"actor_id", f.ActorID, "image", f.Image, "policy", f.Policy, "since", parameter(f.Since), "until", parameter(f.Until))
}

func (v *visit) verify() templ.Component {
	return verified(got(v.Audit.Verify(v.ctx, v.caller, sdk.ExportScope{}))(v))
}

const previewBytes = 64 << 10

type shownRecord struct {
	*sdk.Record
	explanation *sdk.Explanation
	// preview is the start of its content.
	preview string
}

func (v *visit) record() templ.Component {
	index, err := strconv.ParseInt(v.r.PathValue("index"), 10, 64)
	if err != nil {
		v.ok(problem.NotFound("record"))
		return nil
	}
	shown := shownRecord{Record: got(v.Audit.GetRecord(v.ctx, v.caller, index))(v)}
	if v.err != nil || shown.Erased {
		return v.recordPage(shown)
	}
	if shown.Type == wire.RecordRequest || shown.Type == wire.RecordDial {
		shown.explanation = got(v.Audit.Explain(v.ctx, v.caller, index))(v)
	}
	// A file is only ever a download.
	if shown.Content != nil && (strings.HasPrefix(shown.Type, "command.") || strings.HasPrefix(shown.Type, "agent.")) {
		if content, err := v.Audit.OpenContent(v.ctx, v.caller, index); v.ok(err) {
			defer content.Close()
			start, err := io.ReadAll(io.LimitReader(content, previewBytes))
			shown.preview, v.err = document(string(start)), err
		}
	}
	return v.recordPage(shown)
}

var sources = map[string]string{
	sdk.SourceControl: "Written by the server", sdk.SourceGateway: "Seen by the gateway, outside the sandbox",
	sdk.SourceKernel: "Seen by gVisor, outside the workload's reach", sdk.SourceGuest: "Reported from inside the sandbox, so not trusted",
	sdk.SourceClient: "Self-reported by the agent's framework",
}
