package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

// ModelCall is zero for any other record, and for one that was erased.
func ModelCall(record sdk.Record) judged.ModelCall {
	if record.Type != wire.RecordPrompt && record.Type != wire.RecordReply {
		return judged.ModelCall{}
	}
	return Detail[struct{ Call judged.ModelCall }](record).Call
}

// Speaker names who says a part.
func Speaker(part policy.Part) string {
	return strings.TrimSpace(strings.ReplaceAll(part.Role, "_", " ") + " " + part.Tool)
}

// CallFacts is all but what was said.
func CallFacts(call judged.ModelCall) string {
	facts := []string{cmp.Or(call.Model, "an unnamed model")}
	if call.Tokens != (wire.Tokens{}) {
		facts = append(facts, fmt.Sprintf("%s%d tokens in and %d out", only(call.Estimated, "about "), call.Tokens.In, call.Tokens.Out))
	}
	for _, fact := range []string{only(call.Refused, "refused"), only(!call.Refused, call.Stop), call.Error, only(call.Truncated, "not all is kept")} {
		if fact != "" {
			facts = append(facts, fact)
		}
	}
	return strings.Join(facts, ", ")
}

func describeCall(record sdk.Record) string {
	call := ModelCall(record)
	summary := CallFacts(call)
	for i, part := range call.Parts {
		if part.Tool != "" || i == len(call.Parts)-1 {
			summary += "; " + strings.TrimSuffix(Speaker(part)+": "+text.Clip(part.Text, maxSummary), ": ")
		}
	}
	return summary
}
