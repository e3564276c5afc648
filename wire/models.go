package wire

// A call to a model leaves these two records, with its request's ID and a judged.ModelCall under "call".
const (
	RecordPrompt = "model.prompt"
	RecordReply  = "model.reply"
)

// Tokens counts those that were Cached in In too.
type Tokens struct {
	In     int64 `json:"in"`
	Out    int64 `json:"out"`
	Cached int64 `json:"cached,omitempty"`
}
