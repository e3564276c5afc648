package workers

import (
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway"
)

const keptRefusals = 5

// refusals are a session's last, so that a command can say why it failed without waiting for the evidence.
type refusals struct {
	mu   sync.Mutex
	last []refusal
}

type refusal struct {
	wire.Refusal
	at time.Time
}

func (r *refusals) see(event gateway.Event) {
	if (event.Type != gateway.EventRequest && event.Type != gateway.EventConnect) || (event.Decision.Effect == policy.Allow && !event.Released) {
		return
	}
	seen := wire.Refusal{
		Request: text.Clip(event.Request.Line(), 500), Reason: text.Clip(event.Decision.Reason, 500), Askable: event.Decision.Askable, ApprovalID: event.Approval,
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = slices.DeleteFunc(r.last, func(earlier refusal) bool { return earlier.Request == seen.Request })
	if !event.Released {
		r.last = append(r.last[max(len(r.last)+1-keptRefusals, 0):], refusal{seen, time.Now()})
	}
}

func (r *refusals) since(moment time.Time) (found []wire.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, seen := range r.last {
		if seen.at.After(moment) {
			found = append(found, seen.Refusal)
		}
	}
	return found
}
