package sdk

import (
	"errors"
	"fmt"
)

// The values of Problem.Code.
const (
	CodeInvalidRequest      = "invalid_request"
	CodeUnauthenticated     = "unauthenticated"
	CodeForbidden           = "forbidden"
	CodeTenantSuspended     = "tenant_suspended"
	CodeIssuerUnavailable   = "issuer_unavailable"
	CodeQuotaExceeded       = "quota_exceeded"
	CodeRateLimited         = "rate_limited"
	CodeConflict            = "conflict"
	CodeTaskEnded           = "task_ended"
	CodeNotFound            = "not_found"
	CodeMethodNotAllowed    = "method_not_allowed"
	CodeTooLarge            = "too_large"
	CodeHeadersTooLarge     = "headers_too_large"
	CodeUnsupportedEncoding = "unsupported_encoding"
	CodeIdempotencyConflict = "idempotency_conflict"
	CodeSessionStarting     = "session_starting"
	CodeSessionEnded        = "session_ended"
	CodeSessionPaused       = "session_paused"
	CodeImageUnavailable    = "image_unavailable"
	CodeBuildFailed         = "build_failed"
	CodeSnapshotCorrupt     = "snapshot_corrupt"
	CodePortClosed          = "port_closed"
	CodeSessionQuarantined  = "session_quarantined"
	CodeKilled              = "killed"
	CodeApprovalRequired    = "approval_required"
	CodeNotAssured          = "not_assured"
	CodeApprovalDenied      = "approval_denied"
	CodeTooManyApprovals    = "too_many_approvals"
	CodeStartFailed         = "start_failed"
	CodeNoCapacity          = "no_capacity"
	CodeWorkerUnavailable   = "worker_unavailable"
	CodeWorkerRevoked       = "worker_revoked"
	CodeProgramNotFound     = "program_not_found"
	CodeProcessNotFound     = "process_not_found"
	CodeContextNotFound     = "context_not_found"
	CodeProcessFinished     = "process_finished"
	CodeProcessRunning      = "process_running"
	CodeStdinClosed         = "stdin_closed"
	CodeFileNotFound        = "file_not_found"
	CodeFileConflict        = "file_conflict"
	CodePermissionDenied    = "permission_denied"
	CodeDiskFull            = "disk_full"
	CodeSandboxBusy         = "sandbox_busy"
	CodeSandboxError        = "sandbox_error"
	CodeNotRecorded         = "not_recorded"
	CodeInternal            = "internal"
)

// The kinds of refusal, for errors.Is. A Problem is of one at most, and has the details.
var (
	// ErrDenied means that a role, a policy, a release gate or an approver said no.
	ErrDenied = errors.New("denied")
	// ErrApprovalRequired means that a gate holds the call, which succeeds once a person has approved it.
	ErrApprovalRequired = errors.New("approval required")
	// ErrQuotaExceeded means that a quota or a budget has no room for the call.
	ErrQuotaExceeded = errors.New("quota exceeded")
	// ErrKilled means that a kill has destroyed or quarantined the session, or that its latch refuses the call.
	ErrKilled = errors.New("killed")
)

// Problem is an error from the API: an RFC 9457 problem document.
type Problem struct {
	Type      string `json:"type"`
	Title     string `json:"title"`
	Status    int    `json:"status"`
	Code      string `json:"code" doc:"Stable; branch on this"`
	Detail    string `json:"detail"`
	Retryable bool   `json:"retryable" doc:"Whether the same request may succeed later"`
	// Field is the input at fault, where there is one.
	Field             string       `json:"field,omitempty" doc:"The input at fault"`
	EndReason         string       `json:"end_reason,omitempty" doc:"Why the session ended, with session_ended"`
	ApprovalID        string       `json:"approval_id,omitempty" doc:"With approval_required, make the same call again once this is approved"`
	ApprovalURL       string       `json:"approval_url,omitempty" doc:"Where a person decides it"`
	Quota             *QuotaExcess `json:"quota,omitempty"`
	RetryAfterSeconds int64        `json:"retry_after_seconds,omitempty" doc:"As the Retry-After header"`
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%s)", p.Detail, p.Code) }

// Is reports whether target is the problem's kind.
func (p *Problem) Is(target error) bool {
	switch p.Code {
	case CodeForbidden, CodeApprovalDenied, CodeTenantSuspended, CodeNotAssured:
		return target == ErrDenied
	case CodeApprovalRequired:
		return target == ErrApprovalRequired
	case CodeQuotaExceeded:
		return target == ErrQuotaExceeded
	case CodeKilled, CodeSessionQuarantined:
		return target == ErrKilled
	default:
		return target == ErrKilled && p.Code == CodeSessionEnded && p.EndReason == EndKilled
	}
}

// HasCode reports whether err is a Problem with that code.
func HasCode(err error, code string) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.Code == code
}
