package wire

import "github.com/bulkhead-sandbox/bulkhead/policy"

// A call to a model leaves these two records, with its request's ID and a ModelCall under "call".
const (
	RecordPrompt = "model.prompt"
	RecordReply  = "model.reply"
)

// ModelCall is one side of a call, as the gateway saw it.
type ModelCall struct {
	Format string `json:"format"`
	Model  string `json:"model,omitempty"`
	policy.Transcript

	// The rest is of a reply. Its Tokens are Estimated if the provider's count never came.
	Tokens    Tokens `json:"tokens,omitzero"`
	Estimated bool   `json:"estimated,omitempty"`
	Stop      string `json:"stop,omitempty"`
	Refused   bool   `json:"refused,omitempty"`
	Error     string `json:"error,omitempty"`
}

// Tokens counts those that were Cached in In too.
type Tokens struct {
	In     int64 `json:"in"`
	Out    int64 `json:"out"`
	Cached int64 `json:"cached,omitempty"`
}
