package wire

import (
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// MaxHeldBody is the largest body that can wait at a gate.
const MaxHeldBody = 8 << 20

// Held is a request at a gate, or a question, as the gateway saw it.
type Held struct {
	// Digest covers all that will be sent: method, URL, headers and body.
	Digest string `json:"digest"`
	// Layers names the revisions that it was decided by.
	Layers []string      `json:"layers"`
	Holds  []policy.Hold `json:"holds"`
	Tools  []string      `json:"tools,omitempty"`
	// Request has no Body, and the Host of a question is empty.
	Request policy.Request `json:"request"`
	// Headers are all of them, with credentials masked.
	Headers [][2]string `json:"headers,omitempty"`
	// Exception is set if no rule allows it. Words are the agent's reason or question.
	Exception bool   `json:"exception,omitempty"`
	Words     string `json:"words,omitempty"`
	// Body is as it will be sent, and Decoded is the start of what it means, if that differs.
	Body    []byte `json:"body,omitempty"`
	Decoded []byte `json:"decoded,omitempty"`
}

// HoldCall asks to release what is held. The first call has no body, which is
// sent only if the answer is an empty Ruling.
type HoldCall struct {
	Ref
	Held
	Open bool `json:"open,omitempty"`
}

// AwaitCall waits for a decision, and releases the approval if that is an approval.
type AwaitCall struct {
	Ref
	ApprovalID string        `json:"approval_id"`
	Wait       time.Duration `json:"wait"`
}

// Ruling is where an approval stands.
type Ruling struct {
	ApprovalID string `json:"approval_id"`
	State      string `json:"state"`
	// Released is given to only one caller of a one-time approval.
	Released bool   `json:"released,omitempty"`
	Message  string `json:"message,omitempty"`
}

// The states of a Ruling that a gateway tells apart.
const (
	RulingPending  = "pending"
	RulingAnswered = "answered"
	// RulingRefused means that no approval was opened.
	RulingRefused = "refused"
)

// ReleaseResult is what came of a released request.
type ReleaseResult struct {
	Ref
	ApprovalID string `json:"approval_id"`
	Result     string `json:"result"`
}
