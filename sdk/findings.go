package sdk

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// The values of Finding.Severity.
const (
	SeverityLow    = "low"
	SeverityMedium = "medium"
	SeverityHigh   = "high"
)

// Finding is what a detection saw. Further hits add to it until it is acknowledged.
type Finding struct {
	ID             string     `json:"id"`
	Rule           string     `json:"rule"`
	Title          string     `json:"title"`
	Severity       string     `json:"severity" doc:"low, medium or high"`
	Technique      string     `json:"technique" doc:"A MITRE ATT&CK ID"`
	SessionID      string     `json:"session_id,omitempty"`
	TaskID         string     `json:"task_id,omitempty"`
	Drill          bool       `json:"drill,omitempty" doc:"Raised by an assurance run, and neither open nor acknowledged"`
	Count          int64      `json:"count"`
	FirstIndex     int64      `json:"first_index" doc:"The record that raised it"`
	LastIndex      int64      `json:"last_index"`
	CreatedAt      time.Time  `json:"created_at"`
	AcknowledgedAt *time.Time `json:"acknowledged_at,omitempty"`
	AcknowledgedBy string     `json:"acknowledged_by,omitempty"`
	Note           string     `json:"note,omitempty"`
}

// FindingFilter selects findings. All that is set must match.
type FindingFilter struct {
	SessionID string `query:"session_id" maxLength:"64"`
	TaskID    string `query:"task_id" maxLength:"64"`
	Severity  string `query:"severity" enum:"low,medium,high"`
	State     string `query:"state" enum:"open,acknowledged,drill"`
}

// Acknowledgement closes a finding.
type Acknowledgement struct {
	Note string `json:"note,omitempty" maxLength:"1024"`
}

// ListFindings yields findings, newest first.
func (c *Client) ListFindings(ctx context.Context, filter FindingFilter) iter.Seq2[Finding, error] {
	return list[Finding](ctx, c, route("/findings"),
		params("session_id", filter.SessionID, "task_id", filter.TaskID, "severity", filter.Severity, "state", filter.State))
}

// AcknowledgeFinding closes a finding. The same behaviour then raises a new one.
func (c *Client) AcknowledgeFinding(ctx context.Context, id, note string) (*Finding, error) {
	return call[Finding](ctx, c, request{method: http.MethodPost, path: route("/findings/%s/acknowledge", id), body: Acknowledgement{note}})
}
