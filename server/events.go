package server

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Indexed is a record's index in a path.
type Indexed struct {
	Index int64 `path:"index" minimum:"0"`
}

func (s *Server) eventRoutes() {
	const shortPages = "Oldest first. A page can be short, or empty, and still have a next_cursor."
	restRoute(s, route{pattern: "GET /v1/events", id: "search-records", summary: "Search the tenant's evidence", description: shortPages},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			sdk.RecordFilter
			store.Paging
		}) (*sdk.Page[sdk.Record], error) {
			return s.Audit.Search(ctx, caller, in.RecordFilter, in.Paging)
		})
	restRoute(s, route{pattern: "GET /v1/sessions/{id}/events", id: "list-records", summary: "List a session's evidence", description: shortPages},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			sdk.RecordFilter
			store.Paging
		}) (*sdk.Page[sdk.Record], error) {
			return s.Audit.SearchSession(ctx, caller, in.ID, in.RecordFilter, in.Paging)
		})
	emptyRoute(s, route{pattern: "POST /v1/sessions/{id}/events", id: "report-events", summary: "Append self-reported prompts, tool calls, outputs and refusals"},
		func(ctx context.Context, caller *tenants.Caller, in *struct {
			Resource
			Idempotent
			Body sdk.Report
		}) error {
			return s.Sessions.Report(ctx, caller, in.ID, in.Body, in.Key)
		})
	restRoute(s, route{pattern: "GET /v1/events/{index}", id: "get-record", summary: "Get a record"},
		func(ctx context.Context, caller *tenants.Caller, in *Indexed) (*sdk.Record, error) {
			return s.Audit.GetRecord(ctx, caller, in.Index)
		})
	streamRoute(s, route{pattern: "GET /v1/events/{index}/content", id: "get-record-content", summary: "Read a record's content", gives: binary(bytesType)},
		func(x exchange, in *Indexed) error {
			body, err := s.Audit.OpenContent(x.ctx, x.caller, in.Index)
			return x.sendBody(body, err, bytesType, strconv.FormatInt(in.Index, 10))
		})
	streamRoute(s, route{
		pattern: "GET /v1/events/stream", id: "stream-records", gives: content[sdk.RecordEvent](s, linesType),
		summary: "Follow the tenant's evidence", description: "One JSON event a line. Pass the last cursor to resume with no loss and no repeat.",
	}, followRecords)
	streamRoute(s, route{pattern: "GET /v1/events/export", id: "export-records", summary: "Export records as OCSF JSON Lines or as CSV", gives: binary(linesType)}, exportRecords)
	streamRoute(s, route{pattern: "GET " + processPath + "/recording", id: "get-recording", summary: "Read a terminal's recording", gives: binary(castType)},
		func(x exchange, in *sessions.ProcessRef) error {
			write, err := s.Audit.Recording(x.ctx, x.caller, *in)
			if err == nil {
				err = door.SendAttachment(x.w, x.r, castType, in.ProcessID+".cast", write)
			}
			return err
		})
}

const castType = "application/x-asciicast"

func followRecords(x exchange, in *struct {
	sdk.RecordFilter
	Cursor string `query:"cursor" maxLength:"32" doc:"The index of the last record received. Default: from the first record"`
}) error {
	follower, err := x.Audit.Follow(x.caller, in.RecordFilter, in.Cursor)
	if err != nil {
		return err
	}
	send, heartbeat := beginLines[sdk.RecordEvent](x.w), sdk.RecordEvent{Type: sdk.EventHeartbeat}
	_ = send(heartbeat) // so that the client need not wait for its headers
	_ = door.WithHeartbeats(send, heartbeat, func() (sdk.RecordEvent, bool) {
		record, err := follower.Next(x.ctx)
		if err != nil {
			return sdk.RecordEvent{Type: sdk.EventError, Error: x.door.Explain(x.ctx, err)}, true
		}
		return sdk.RecordEvent{Type: sdk.EventRecord, Record: &record, Cursor: record.Cursor()}, false
	})
	return nil
}

func exportRecords(x exchange, in *struct {
	sdk.RecordFilter
	Format string `query:"format" enum:"ocsf,csv" default:"ocsf"`
}) error {
	records, err := x.Audit.All(x.ctx, x.caller, in.RecordFilter, in.Format)
	switch {
	case err != nil:
	case in.Format == sdk.FormatCSV:
		err = door.SendAttachment(x.w, x.r, "text/csv; charset=utf-8", "events.csv", func(w io.Writer) error { return writeEventsCSV(w, records) })
	default:
		err = door.SendAttachment(x.w, x.r, linesType, "events.ocsf.jsonl", func(w io.Writer) error {
			encoder := json.NewEncoder(text.JSONWriter{Writer: w})
			for record, err := range records {
				if err == nil {
					err = encoder.Encode(render.OCSF(x.caller.TenantID, record))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return err
}

func writeEventsCSV(w io.Writer, records iter.Seq2[sdk.Record, error]) error {
	out := csv.NewWriter(w)
	_ = out.Write(strings.Fields("index time type source outcome session_id task_id purpose customer actor destination secret policy summary"))
	for r, err := range records {
		if err := cmp.Or(err, out.Error()); err != nil {
			return err
		}
		cells := []string{
			r.Cursor(), r.Time.Format(time.RFC3339Nano), r.Type, r.Source, r.Outcome, r.SessionID, r.TaskID, r.Purpose, r.Customer,
			cmp.Or(r.Actor, &sdk.Actor{}).Name, r.Destination, r.Secret, r.Policy, r.Summary,
		}
		for i := range cells {
			cells[i] = textCell(cells[i])
		}
		_ = out.Write(cells) // a failure shows in Error
	}
	out.Flush()
	return out.Error()
}
