package wire

import "time"

// MaxHeldBody is the largest body that can wait at a gate.
const MaxHeldBody = 8 << 20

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
