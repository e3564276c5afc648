package wire

import "time"

// The types of record that the gateway makes. Each has a gateway.Event as its detail.
const (
	RecordRequest = "egress.request"
	RecordDial    = "egress.connect"
	RecordResult  = "egress.result"
	RecordCut     = "egress.cut"
	RecordLookup  = "egress.lookup"
	// RecordSecret names each secret but the first of a request that used several.
	RecordSecret = "egress.secret"
)

// Rules are all that a session's egress is decided by. A worker asks for them
// when an assignment names a later revision than it has.
type Rules struct {
	Revision int64 `json:"revision"`
	// Layers is empty if the session may no longer use its policy.
	Layers   []Layer  `json:"layers"`
	Purpose  string   `json:"purpose"`
	Customer string   `json:"customer"`
	Marks    []string `json:"marks"`
	Secrets  []Secret `json:"secrets"`
	Decoys   []Decoy  `json:"decoys"`
	// Exceptions are the lines of requests that people have granted beyond the policy.
	Exceptions []string `json:"exceptions,omitempty"`
	// Withdrawn are the standing grants whose streams must end.
	Withdrawn []string `json:"withdrawn,omitempty"`
	// Spent is the session's own, and Elsewhere that of the task's sessions which
	// have ended or are on other workers.
	Spent     Spent `json:"spent"`
	Elsewhere Spent `json:"elsewhere"`
}

// Layer is a policy, or a limit on one, in its canonical form.
type Layer struct {
	Name     string `json:"name"`
	Document string `json:"document"`
	Limit    bool   `json:"limit,omitempty"`
}

// Secret is where a placeholder may be filled in. Its value is asked for apart.
type Secret struct {
	Name, Placeholder     string
	Hosts                 []string
	Header                string
	AllowOtherCredentials bool
	Revoked               bool
	// Injected sets the header with no placeholder. Plain says that it holds no stored secret.
	Injected, Plain bool
	// AWS is set if it signs requests, and is never filled in.
	AWS *AWSScope
}

// AWSScope is what an access key may sign for. An empty list sets no bound.
type AWSScope struct{ Regions, Services []string }

// AWSKey is an access key.
type AWSKey struct{ ID, Secret, SessionToken string }

// Decoy is a credential that nothing honest uses.
type Decoy struct{ Name, Value string }

// Spent is how much of its task's budgets a session has used.
type Spent struct {
	Requests  int64 `json:"requests"`
	BytesOut  int64 `json:"bytes_out"`
	TokensIn  int64 `json:"tokens_in,omitempty"`
	TokensOut int64 `json:"tokens_out,omitempty"`
}

func (s Spent) each(t Spent, join func(a, b int64) int64) Spent {
	return Spent{join(s.Requests, t.Requests), join(s.BytesOut, t.BytesOut), join(s.TokensIn, t.TokensIn), join(s.TokensOut, t.TokensOut)}
}

// Plus adds each count.
func (s Spent) Plus(t Spent) Spent { return s.each(t, func(a, b int64) int64 { return a + b }) }

// Minus stops at zero.
func (s Spent) Minus(t Spent) Spent { return s.each(t, func(a, b int64) int64 { return max(a-b, 0) }) }

// Max takes the larger of each count.
func (s Spent) Max(t Spent) Spent { return s.Plus(t.Minus(s)) }

// CredentialRequest asks for a secret's value.
type CredentialRequest struct {
	Ref
	Name string `json:"name"`
	// Revision is that of the rules in force. With any but the latest, the answer is CodeStaleRules.
	Revision int64 `json:"revision"`
}

// Credential may be used until the rules change, and for no longer than Lifetime.
type Credential struct {
	Value    string        `json:"value"`
	Lifetime time.Duration `json:"lifetime"`
	// AWS comes in place of Value, so that no worker can take it for something to put in a header.
	AWS *AWSKey `json:"aws,omitempty"`
}

// Authority is a short-lived intermediate of a tenant's, in DER.
type Authority struct{ Certificate, Key []byte }

// MarkRequest is answered once every session of the task enforces the marks.
type MarkRequest struct {
	Ref
	Marks []string `json:"marks"`
}
