package gateway

import (
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

// The types of events.
const (
	EventRequest = wire.RecordRequest
	EventConnect = wire.RecordDial
	EventResult  = wire.RecordResult
	EventCut     = wire.RecordCut
	EventLookup  = wire.RecordLookup
	EventPrompt  = wire.RecordPrompt
	EventReply   = wire.RecordReply
)

// What is recorded of a request.
const (
	recordedTarget  = 2 << 10
	recordedValue   = 512
	recordedHeaders = 4 << 10
	recordedBody    = 16 << 10
	recordedUpdates = 100
)

// Event is one record. It never holds a secret's value or a credential header.
type Event struct {
	Type string `json:"type"`
	// ID joins a decision to its cut and its result. The address guard speaks only
	// after an allow is on record, so its denial is a second decision with that ID.
	ID string `json:"id,omitempty"`
	// Request is left out of a result, and has only a Host in a lookup.
	Request  policy.Request  `json:"request,omitzero"`
	Decision policy.Decision `json:"decision,omitzero"`
	// Layers names the policies and limits that were in force.
	Layers []string `json:"layers,omitempty"`
	// Truncated is set if some of the request's text is left out.
	Truncated bool `json:"truncated,omitempty"`
	// Secret names the secrets that the request used or tried to, joined by commas.
	Secret string `json:"secret,omitempty"`
	Decoy  string `json:"decoy,omitempty"`
	// Approval is what it waited for. Released is set if that let it through.
	Approval string `json:"approval,omitempty"`
	Released bool   `json:"released,omitempty"`
	// Unrecorded counts the refusals at a fixed cap, since the last recorded one,
	// that came too fast for records of their own.
	Unrecorded int64             `json:"unrecorded,omitempty"`
	Call       *judged.ModelCall `json:"call,omitempty"`

	Status     int     `json:"status,omitempty"`
	BytesOut   int64   `json:"bytes_out,omitempty"`
	BytesIn    int64   `json:"bytes_in,omitempty"`
	DurationMS float64 `json:"duration_ms,omitempty"`
	Error      string  `json:"error,omitempty"`
}

func (s *Session) record(event Event, durable bool) error {
	return s.contain(func() error { return s.config.Record(event, durable) })
}

// bound keeps a sandbox from choosing the size of its records.
func (e Event) bound() Event {
	clip := func(text string, size int) string {
		if len(text) <= size {
			return text
		}
		e.Truncated = true
		return strings.ToValidUTF8(text[:size], "")
	}
	r := &e.Request
	r.Host, r.Method = clip(r.Host, 255), clip(r.Method, 32)
	r.Path, r.Query = clip(r.Path, recordedTarget), clip(r.Query, recordedTarget)
	e.Decision.Reason = clip(e.Decision.Reason, recordedTarget)
	if hint := e.Decision.Hint; hint != nil && len(hint.Rule)+len(hint.Allow) > recordedTarget {
		e.Decision.Hint = &policy.Hint{Preset: hint.Preset}
	}
	headers, room := make(map[string]string, len(r.Headers)), recordedHeaders
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		value := clip(r.Headers[name], recordedValue)
		if size := len(name) + len(value); size <= room {
			headers[name], room = value, room-size
		} else {
			e.Truncated = true
		}
	}
	r.Headers = headers
	switch b := r.Body; {
	case b == nil:
	case b.Call != nil: // whose text has a record of its own, if the policy keeps it
		r.Body = &policy.Body{Call: b.Call}
	case len(b.JSON) > recordedBody || b.Push != nil && len(b.Push.Updates) > recordedUpdates:
		r.Body = &policy.Body{Omitted: true}
	}
	return e
}
