package sdk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// The values of Record.Source.
const (
	SourceControl = "control"
	SourceGateway = "gateway"
	SourceKernel  = "kernel"
	// SourceGuest is the word of the agent inside the sandbox, which the workload can change.
	SourceGuest = "guest"
	// SourceClient is self-reported.
	SourceClient = "client"
)

// The values of Record.Outcome.
const (
	OutcomeAllowed   = "allowed"
	OutcomeDenied    = "denied"
	OutcomeSucceeded = "succeeded"
	OutcomeFailed    = "failed"
	OutcomeUnknown   = "unknown"
)

// Record is one entry of a tenant's evidence. The fields up to PayloadHash are
// a leaf of the tree. The three after it are the payload, which retention erases.
type Record struct {
	Index       int64     `json:"index" doc:"Its place in the tenant's log, from 0. It is also the cursor that follows it."`
	Time        time.Time `json:"time"`
	Type        string    `json:"type"`
	Source      string    `json:"source" doc:"control, gateway, kernel, guest (untrusted) or client (self-reported)"`
	Outcome     string    `json:"outcome" doc:"allowed, denied, succeeded, failed or unknown"`
	SessionID   string    `json:"session_id,omitempty"`
	Sequence    int64     `json:"sequence,omitempty" doc:"Its place among the session's records, from 1"`
	TaskID      string    `json:"task_id,omitempty"`
	Purpose     string    `json:"purpose,omitempty"`
	Customer    string    `json:"customer,omitempty"`
	Actor       *Actor    `json:"actor,omitempty"`
	Destination string    `json:"destination,omitempty"`
	Secret      string    `json:"secret,omitempty" doc:"A name, never a value"`
	Image       string    `json:"image,omitempty"`
	Policy      string    `json:"policy,omitempty" doc:"name@revision"`
	Count       int64     `json:"count,omitempty" doc:"How many events the record stands for. In a seal, the session's records so far."`
	Erases      []Span    `json:"erases,omitempty" doc:"The records whose payloads were erased"`
	Drill       bool      `json:"drill,omitempty" doc:"Part of an assurance run or a kill drill"`
	PayloadHash string    `json:"payload_hash,omitempty"`

	Salt    string          `json:"salt,omitempty"`
	Content *Content        `json:"content,omitempty"`
	Detail  json.RawMessage `json:"detail,omitempty"`

	Erased  bool   `json:"erased,omitempty"`
	Summary string `json:"summary,omitempty" doc:"One line for people. It can hold a workload's text."`
}

// Actor is who made a call.
type Actor struct {
	ID         string `json:"id"`
	Kind       string `json:"kind"`
	Name       string `json:"name,omitempty"`
	Credential string `json:"credential,omitempty" doc:"The ID of the task token, key or issuer"`
}

// Content describes the bytes that go with a record.
type Content struct {
	Digest string `json:"digest" doc:"sha256:…"`
	Size   int64  `json:"size"`
}

// Span is the records from First to Last, both included.
type Span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Cursor is where a list or a stream goes on after this record.
func (r Record) Cursor() string { return strconv.FormatInt(r.Index, 10) }

// RecordFilter selects records. All that is set must match.
type RecordFilter struct {
	SessionID   string    `query:"session_id" maxLength:"64"`
	TaskID      string    `query:"task_id" maxLength:"64"`
	Types       []string  `query:"type,explode" maxItems:"32" doc:"A type, or a family such as process. Repeat it, or separate with commas, to allow several."`
	Source      string    `query:"source" enum:"control,gateway,kernel,guest,client"`
	Outcome     string    `query:"outcome" enum:"allowed,denied,succeeded,failed,unknown"`
	ActorID     string    `query:"actor_id" maxLength:"64"`
	Since       time.Time `query:"since" doc:"At or after this"`
	Until       time.Time `query:"until" doc:"Before this"`
	Destination string    `query:"destination" maxLength:"300" doc:"A host or an address, without a port"`
	Secret      string    `query:"secret" maxLength:"128"`
	Image       string    `query:"image" maxLength:"128" doc:"Records of sessions that ran the image with this digest"`
	Policy      string    `query:"policy" maxLength:"160" doc:"name@revision: what it decided, and the sessions that started under it"`
	Text        string    `query:"text" maxLength:"256" doc:"In the record, or in content of up to 64 KiB, in any case"`
	Newest      bool      `query:"newest" doc:"Newest first"`
}

func (f RecordFilter) values() url.Values {
	query := params("session_id", f.SessionID, "task_id", f.TaskID, "source", f.Source, "outcome", f.Outcome, "actor_id", f.ActorID,
		"since", timestamp(f.Since), "until", timestamp(f.Until), "destination", f.Destination, "secret", f.Secret,
		"image", f.Image, "policy", f.Policy, "text", f.Text, "newest", flag(f.Newest))
	query["type"] = f.Types
	return query
}

// RecordEvent is one line of the live stream.
type RecordEvent struct {
	Type   string   `json:"type" doc:"record, heartbeat or error"`
	Record *Record  `json:"record,omitempty"`
	Cursor string   `json:"cursor,omitempty" doc:"Where to resume"`
	Error  *Problem `json:"error,omitempty"`
}

// EventRecord is the RecordEvent that carries a record.
const EventRecord = "record"

// Reported is an agent framework's own account of one step.
type Reported struct {
	Type string          `json:"type" enum:"prompt,tool_call,output,refusal" doc:"Recorded as agent.prompt and so on"`
	Name string          `json:"name,omitempty" maxLength:"256" doc:"Of the tool or model"`
	Text string          `json:"text,omitempty"`
	Data json.RawMessage `json:"data,omitempty" doc:"Any JSON"`
	Time time.Time       `json:"time,omitzero" doc:"Kept in the detail. The record's own time is when it arrived."`
}

// Report is a batch of self-reported steps, recorded all or none.
type Report struct {
	Events []Reported `json:"events" minItems:"1" maxItems:"1000" nullable:"false"`
}

// SearchRecords yields the records that match, oldest first unless the filter says otherwise.
func (c *Client) SearchRecords(ctx context.Context, filter RecordFilter) iter.Seq2[Record, error] {
	return list[Record](ctx, c, route("/events"), filter.values())
}

// ListRecords is SearchRecords within one session, which must exist.
func (c *Client) ListRecords(ctx context.Context, sessionID string, filter RecordFilter) iter.Seq2[Record, error] {
	return list[Record](ctx, c, route("/sessions/%s/events", sessionID), filter.values())
}

// GetRecord returns one record.
func (c *Client) GetRecord(ctx context.Context, index int64) (*Record, error) {
	return get[Record](ctx, c, route("/events/%s", strconv.FormatInt(index, 10)))
}

// GetRecordContent streams the bytes that go with a record.
func (c *Client) GetRecordContent(ctx context.Context, index int64) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/events/%s/content", strconv.FormatInt(index, 10))})
}

// The formats of ExportRecords.
const (
	FormatOCSF = "ocsf"
	FormatCSV  = "csv"
)

// ExportRecords streams the records that match as OCSF JSON Lines or as CSV.
func (c *Client) ExportRecords(ctx context.Context, filter RecordFilter, format string) (io.ReadCloser, error) {
	query := filter.values()
	query.Set("format", format)
	return c.open(ctx, request{method: http.MethodGet, path: route("/events/export"), query: query})
}

// FollowRecords yields the records that match after cursor, or from the beginning if
// that is empty, and then new ones as they come. If the stream breaks, it
// resumes where it was, and gives up after a minute without a server.
func (c *Client) FollowRecords(ctx context.Context, filter RecordFilter, cursor string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		const patience = time.Minute
		var heard time.Time
		for {
			query := filter.values()
			query.Set("cursor", cursor)
			stream, err := c.openLines(ctx, request{method: http.MethodGet, path: route("/events/stream"), query: query})
			for err == nil {
				var event RecordEvent
				if err = stream.next(&event); err == nil && event.Error != nil {
					err = event.Error
				}
				if err == nil {
					heard, cursor = time.Now(), cmp.Or(event.Cursor, cursor)
				}
				if stop := event.Record != nil && !yield(*event.Record, nil); stop || err != nil {
					if _ = stream.close(); stop {
						return
					}
				}
			}
			problem, refused := errors.AsType[*Problem](err)
			if (refused && !problem.Retryable) || time.Since(heard) > patience || !sleep(ctx, 500*time.Millisecond) {
				yield(Record{}, err)
				return
			}
		}
	}
}

// ReportEvents appends self-reported steps to a session's evidence.
func (c *Client) ReportEvents(ctx context.Context, sessionID string, events ...Reported) error {
	return c.send(ctx, request{method: http.MethodPost, path: route("/sessions/%s/events", sessionID), body: Report{events}, idempotent: true})
}

// GetRecording streams a terminal's recording as asciicast v2.
func (c *Client) GetRecording(ctx context.Context, sessionID, processID string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/sessions/%s/processes/%s/recording", sessionID, processID)})
}
