package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Decided is the detail of a gateway's record.
type Decided struct {
	policy.Observed
	ID string `json:"id"`
	// Layers names the revisions that were in force.
	Layers    []string `json:"layers"`
	Truncated bool     `json:"truncated"`
	Secret    string   `json:"secret"`
	Decoy     string   `json:"decoy"`
	Approval  string   `json:"approval"`
	Released  bool     `json:"released"`
	Status    int      `json:"status"`
	BytesOut  int64    `json:"bytes_out"`
	BytesIn   int64    `json:"bytes_in"`
	Error     string   `json:"error"`
}

// ByPolicy is false where the gateway refused for a cause that no policy can change.
func (d Decided) ByPolicy() bool {
	return d.Request.Host != "" && (d.Decision.Layer != "" || d.Decision.Effect == policy.Allow || d.Decision.Code == policy.CodeNoRule)
}

// Verdict is the decision as the API shows it.
func (d Decided) Verdict() sdk.Verdict {
	hint := cmp.Or(d.Decision.Hint, &policy.Hint{})
	return sdk.Verdict{
		Effect: d.Decision.Effect, Code: d.Decision.Code, Rule: d.Decision.Rule, Layer: d.Decision.Layer, Reason: d.Decision.Reason,
		Level: d.Decision.Level, Allow: hint.Allow, Suggested: hint.Rule,
	}
}

// Explain goes through the rules of a stack that had a say in a decision.
func Explain(stack policy.Stack, d Decided) *sdk.Explanation {
	explanation := &sdk.Explanation{Request: d.Request.String(), Verdict: d.Verdict(), Steps: []sdk.ExplainStep{}}
	for _, step := range policy.Explain(stack, d.Request) {
		explanation.Steps = append(explanation.Steps, sdk.ExplainStep(step))
	}
	return explanation
}

func describeEgress(record sdk.Record) string {
	d := Detail[Decided](record)
	switch {
	case record.Type == wire.RecordLookup:
		return d.Request.Host
	case record.Type == wire.RecordSecret:
		return record.Secret
	case record.Type == wire.RecordResult:
		return strings.TrimPrefix(fmt.Sprintf("%d, %d bytes out, %d in %s", d.Status, d.BytesOut, d.BytesIn, d.Error), "0, ")
	case d.Released:
		return fmt.Sprintf("%s [gate %s, approved in %s]", d.Request, d.Decision.Rule, d.Approval)
	case d.Decision.WouldDeny:
		return d.Request.String() + ": only in audit mode: " + d.Decision.Reason
	case d.Decision.Effect != policy.Allow:
		return d.Request.String() + ": " + strings.Replace(d.Decision.Reason, " "+d.Request.String(), " it", 1)
	case d.Secret != "":
		return fmt.Sprintf("%s [rule %s, %s level, secret %s]", d.Request, d.Decision.Rule, d.Decision.Level, d.Secret)
	default:
		return fmt.Sprintf("%s [rule %s, %s level]", d.Request, d.Decision.Rule, d.Decision.Level)
	}
}

func classifyEgress(record sdk.Record) (class, activity int, fields object) {
	request := Detail[Decided](record).Request
	fields = object{"src_endpoint": object{"uid": record.SessionID}, "dst_endpoint": object{"hostname": request.Host, "port": request.Port}}
	if request.Method == "" {
		const open, reset, refuse = 1, 3, 5
		if record.Type == wire.RecordCut {
			return classNetwork, reset, fields
		}
		return classNetwork, map[bool]int{true: open, false: refuse}[record.Outcome == sdk.OutcomeAllowed], fields
	}
	fields["http_request"] = object{"http_method": request.Method, "url": object{"scheme": request.Scheme, "hostname": request.Host, "path": request.Path}}
	return classHTTP, cmp.Or(slices.Index(strings.Fields("CONNECT DELETE GET HEAD OPTIONS POST PUT TRACE"), request.Method)+1, other), fields
}
