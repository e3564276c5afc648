// Package judged has the messages that carry policy's own types. They are apart from wire
// because the guest agent imports that, and would start the policy engine in every sandbox.
package judged

import (
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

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
// sent only if the answer is an empty wire.Ruling.
type HoldCall struct {
	wire.Ref
	Held
	Open bool `json:"open,omitempty"`
}

// ModelCall is one side of a call, as the gateway saw it.
type ModelCall struct {
	Format string `json:"format"`
	Model  string `json:"model,omitempty"`
	policy.Transcript

	// The rest is of a reply. Its Tokens are Estimated if the provider's count never came.
	Tokens    wire.Tokens `json:"tokens,omitzero"`
	Estimated bool        `json:"estimated,omitempty"`
	Stop      string      `json:"stop,omitempty"`
	Refused   bool        `json:"refused,omitempty"`
	Error     string      `json:"error,omitempty"`
}
