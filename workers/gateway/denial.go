package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// The causes of denials that are the gateway's, not a policy's.
const (
	CodeBareAddress        = "bare_address"
	CodeNameMismatch       = "name_mismatch"
	CodeUnknownAddress     = "unknown_address"
	CodeMalformedRequest   = "malformed_request"
	CodeHandshakeFailed    = "handshake_failed"
	CodeGuardedAddress     = "guarded_address"
	CodeMisplacedSecret    = "misplaced_secret"
	CodeOtherCredentials   = "other_credentials"
	CodeSecretRevoked      = "secret_revoked"
	CodeSecretUnavailable  = "secret_unavailable"
	CodeDecoyUsed          = "decoy_used"
	CodeBudgetExhausted    = "budget_exhausted"
	CodeGatewayLimit       = "gateway_limit"
	CodeMarkFailed         = "mark_failed"
	CodeRecordFailed       = "record_failed"
	CodeGatewayError       = "gateway_error"
	CodeTooManyConnections = "too_many_connections"
	CodeTooLargeToHold     = "too_large_to_hold"
	// The other codes of approvals are made of their state likewise.
	CodeApprovalPending     = "approval_pending"
	CodeApprovalVoid        = "approval_void"
	CodeApprovalUnavailable = "approval_unavailable"
	codeUpstreamFailed      = "upstream_failed"
)

func deny(code, format string, args ...any) *policy.Decision {
	return &policy.Decision{Effect: policy.Deny, Code: code, Reason: fmt.Sprintf(format, args...), Level: policy.LevelDestination}
}

// problem is an RFC 9457 document.
type problem struct {
	Type       string       `json:"type"`
	Title      string       `json:"title"`
	Status     int          `json:"status"`
	Code       string       `json:"code"`
	Detail     string       `json:"detail"`
	Host       string       `json:"host,omitempty"`
	Rule       string       `json:"rule,omitempty"`
	Hint       *policy.Hint `json:"hint,omitempty"`
	ID         string       `json:"id"`
	ApprovalID string       `json:"approval_id,omitempty"`
	Ask        string       `json:"ask,omitempty"`
}

func (f *flow) denial(decision *policy.Decision) problem {
	p := problem{
		Type: "urn:bulkhead:problem:egress_denied", Title: "Denied by the Bulkhead gateway", Status: http.StatusForbidden,
		Code: decision.Code, Detail: decision.Reason, Host: f.request.Host, Rule: decision.Rule, Hint: decision.Hint, ID: f.id,
	}
	// Clients of models take this status as their cue to go on without WebSocket.
	if f.request.Channel == policy.ChannelWebSocket && decision.Code == policy.CodeInspectionRequired {
		p.Status = http.StatusUpgradeRequired
	}
	if p.ApprovalID = f.approvalID; decision.Askable {
		p.Ask = "To ask a person for this, send it again with your reason in the header " + reasonHeader
	}
	return p
}

func (f *flow) failure(err error) problem {
	return problem{
		Type: "urn:bulkhead:problem:egress_failed", Title: "The Bulkhead gateway got no reply", Status: http.StatusBadGateway,
		Code: codeUpstreamFailed, Detail: f.describe(err), Host: f.request.Host, ID: f.id,
	}
}

func (p problem) String() string { return fmt.Sprintf("%s (%s): %s", p.Title, p.Code, p.Detail) }

// send answers in the form that this kind of client shows to its user.
func (p problem) send(to client, asked http.Header) {
	status, header := p.Status, http.Header{"Cache-Control": {"no-store"}, "Bulkhead-Code": {p.Code}}
	text := p.String()
	var body []byte
	switch {
	case strings.HasPrefix(asked.Get("Content-Type"), "application/grpc"):
		const permissionDenied, unavailable = "7", "14"
		header.Set("Content-Type", asked.Get("Content-Type"))
		header.Set("Grpc-Message", url.PathEscape(text))
		header.Set("Grpc-Status", permissionDenied)
		if status != http.StatusForbidden {
			header.Set("Grpc-Status", unavailable)
		}
		status = http.StatusOK
	case strings.HasPrefix(asked.Get("User-Agent"), "git/"):
		header.Set("Content-Type", "text/plain; charset=utf-8")
		body = []byte(text + "\n")
	case awsClient.MatchString(asked.Get("User-Agent")):
		body = p.forAWS(text, asked, header)
	default:
		header.Set("Content-Type", "application/problem+json")
		// GitHub's clients show message, and those of models error.message.
		body, _ = json.Marshal(struct { // it holds only text and numbers
			problem
			Message string            `json:"message"`
			Error   map[string]string `json:"error"`
		}{p, text, map[string]string{"type": p.Code, "message": text}})
		body = append(body, '\n')
	}
	respond(to, status, header, body)
}

func respond(to client, status int, header http.Header, body []byte) {
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if to.Start(status, header) == nil {
		if _, err := to.Write(body); err == nil {
			_ = to.Finish(nil)
		}
	}
}
