package sessions

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	maxReported = 1 << 20
	// maxDepth is far below where a reader's JSON parser gives up on the whole page.
	maxDepth = 64
)

// Report appends an agent framework's own account to a session's evidence. It may
// come after the session's end.
func (s *Service) Report(ctx context.Context, caller *tenants.Caller, sessionID string, report sdk.Report, idempotencyKey string) error {
	row, err := s.find(ctx, caller, sdk.ActionEvidenceAppend, sessionID)
	if err != nil {
		return err
	}
	var drafts []evidence.Draft
	var size int64
	for i, event := range report.Events {
		if text.NestsBeyond(event.Data, maxDepth) {
			return problem.Invalid(fmt.Sprintf("events[%d].data", i), "is nested more than %d deep", maxDepth)
		}
		event.Data = plainly(event.Data)
		draft := row.draft("agent."+event.Type, sdk.OutcomeUnknown, event)
		if len(draft.Detail) > maxReported {
			return problem.New(sdk.CodeTooLarge, "events[%d] is %d bytes, over the limit of %d", i, len(draft.Detail), maxReported)
		}
		draft.Source, draft.Actor = sdk.SourceClient, caller.Actor()
		const overhead = 512 // so that empty events count too
		drafts, size = append(drafts, draft), size+int64(len(draft.Detail))+overhead
	}
	return s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		if earlierID, err := caller.Attempt(idempotencyKey).Claim(tx, row.ID, "report", row.ID, report); err != nil || earlierID != "" {
			return err
		}
		if room, err := row.spend(tx, size); !room {
			return cmp.Or(err, error(problem.New(sdk.CodeTooLarge, "a session's evidence holds at most %d MiB of content", maxKept>>20)))
		}
		return s.Evidence.Append(tx, drafts...)
	})
}

// plainly encodes data afresh, so that a search finds its text whichever way the
// client escaped it.
func plainly(data json.RawMessage) json.RawMessage {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		return nil
	}
	data, _ = json.Marshal(value)
	return data
}
