package mcp

import (
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// advise says what a refusal means for the model's next step.
func advise(p *sdk.Problem) string {
	switch p.Code {
	case sdk.CodeApprovalRequired:
		return fmt.Sprintf("Nothing was done yet: a person must approve this first (%s). Tell the user that it waits at %s. "+
			"Call check_approval with the id %s, and once it is approved, repeat this call with exactly the same arguments.", p.Detail, p.ApprovalURL, p.ApprovalID)
	case sdk.CodeApprovalDenied:
		return "A person refused this: " + p.Detail + ". Do not try it again, or in another way."
	case sdk.CodeForbidden, sdk.CodeNotAssured:
		return "This is not allowed: " + p.Detail + ". Trying again will not help; tell the user."
	case sdk.CodeKilled, sdk.CodeSessionQuarantined, sdk.CodeTenantSuspended, sdk.CodeTaskEnded, sdk.CodeSessionEnded, sdk.CodeUnauthenticated:
		return "The sandbox has been stopped: " + p.Detail + ". Stop, and tell the user."
	case sdk.CodeQuotaExceeded:
		return "A quota is used up: " + p.Detail + ". Wait, or tell the user."
	}
	if p.Retryable {
		return "This failed: " + p.Detail + ". It may work if you try again shortly."
	}
	return "This failed: " + p.Detail + "."
}

// explainRefusals covers what a program's own error message often hides.
func explainRefusals(refusals []wire.Refusal) (words string) {
	for _, r := range refusals {
		switch {
		case r.ApprovalID != "":
			words += fmt.Sprintf("\nHeld for a person: %s. Call check_approval with the id %s, and once it is approved, make the same request again.", r.Request, r.ApprovalID)
		case r.Askable:
			words += fmt.Sprintf("\nBlocked by the sandbox's policy: %s (%s). If the task needs it, call ask_for_access with that request.", r.Request, r.Reason)
		default:
			words += fmt.Sprintf("\nBlocked by the sandbox's policy: %s (%s). It cannot be asked for; do without it.", r.Request, r.Reason)
		}
	}
	return words
}

// maxOutput is about 6,000 tokens.
const maxOutput = 24 << 10

// excerpt keeps the start and the end of an output, since errors come last.
type excerpt struct {
	head, tail []byte
	total      int64
}

func (e *excerpt) add(data []byte) {
	const half = maxOutput / 2
	e.total += int64(len(data))
	room := min(half-len(e.head), len(data))
	e.head, e.tail = append(e.head, data[:room]...), append(e.tail, data[room:]...)
	e.tail = e.tail[max(len(e.tail)-half, 0):]
}

func (e *excerpt) String() string {
	if missing := e.total - int64(len(e.head)+len(e.tail)); missing > 0 {
		return fmt.Sprintf("%s\n[%d bytes are left out here. To see them, send the output to a file, and search or read that.]\n%s", e.head, missing, e.tail)
	}
	return string(e.head) + string(e.tail)
}
