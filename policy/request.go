package policy

// The channels a workload can use. The gateway cannot see into the last two.
const (
	ChannelHTTP      = "http"
	ChannelWebSocket = "websocket"
	ChannelTCP       = "tcp"
	ChannelTLS       = "tls"
)

const (
	schemeHTTP  = "http"
	schemeHTTPS = "https"
)

// How much of a request a decision rests on.
const (
	LevelDestination = "destination"
	LevelRequest     = "request"
	LevelBusiness    = "business"
)

// The causes of decisions. A plain allow has none.
const (
	CodeNoRule             = "no_rule"
	CodeDeniedByRule       = "denied_by_rule"
	CodeGated              = "gated"
	CodeWrongPurpose       = "wrong_purpose"
	CodeConditionError     = "condition_error"
	CodeUnreadableBody     = "unreadable_body"
	CodeAmbiguousPath      = "ambiguous_path"
	CodeAmbiguousQuery     = "ambiguous_query"
	CodeMethodOverride     = "method_override"
	CodeInspectionRequired = "inspection_required"
	CodeInvalidRequest     = "invalid_request"
)

// Task is what a condition may know about the task behind a request.
type Task struct {
	ID       string   `json:"id,omitempty"`
	Purpose  string   `json:"purpose,omitempty"`
	Customer string   `json:"customer,omitempty"`
	Marks    []string `json:"marks,omitempty"`
}

// Request is one HTTP request, WebSocket handshake or uninspected connection.
type Request struct {
	Channel string `json:"channel"`
	Scheme  string `json:"scheme,omitempty"`
	Host    string `json:"host"` // as from CanonicalHost
	Port    uint16 `json:"port"`
	Method  string `json:"method,omitempty"`
	// Path and Query are as sent, still escaped.
	Path  string `json:"path,omitempty"`
	Query string `json:"query,omitempty"`
	// Headers have lower-case names, and hold no credentials.
	Headers map[string]string `json:"headers,omitempty"`
	// Body is nil if it was not read.
	Body *Body `json:"body,omitempty"`
	Task Task  `json:"task,omitzero"`
}

// Decision is what to do with a request, and why.
type Decision struct {
	Effect string `json:"effect"`
	Code   string `json:"code,omitempty"`
	Rule   string `json:"rule,omitempty"`
	Layer  string `json:"layer,omitempty"`
	Reason string `json:"reason"`
	Level  string `json:"level"`
	// Marks are earned when the request is forwarded, now or after its gate.
	Marks []string `json:"marks,omitempty"`
	// WouldDeny is set when only audit mode keeps the request from being denied.
	WouldDeny bool  `json:"would_deny,omitempty"`
	Hint      *Hint `json:"hint,omitempty"`
	// Askable is set on a denial that only lacks an allow rule, which a person could make up for.
	Askable bool `json:"askable,omitempty"`
	// Holds are all of the gates that match, and Tools the MCP calls that they would hold.
	Holds []Hold   `json:"-"`
	Tools []string `json:"-"`
}

// Hint says what would allow a request that no rule does.
type Hint struct {
	Preset string `json:"preset,omitempty"`
	// Allow is a value for WithPresets, which is `bulkhead run --allow`.
	Allow string `json:"allow,omitempty"`
	// Rule is one line of YAML.
	Rule string `json:"rule,omitempty"`
}

// Observed is a recorded request, and what was decided at the time.
type Observed struct {
	Request  Request  `json:"request"`
	Decision Decision `json:"decision"`
}

func uninspected(channel string) bool { return channel == ChannelTCP || channel == ChannelTLS }

func usualPort(scheme string) uint16 {
	if scheme == schemeHTTP {
		return 80
	}
	return 443
}
