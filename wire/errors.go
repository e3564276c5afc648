package wire

import (
	"errors"
	"fmt"
	"slices"
)

// Codes that a guest agent may answer with. They reach the API unchanged.
const (
	CodeInvalid          = "invalid_request"
	CodeFileNotFound     = "file_not_found"
	CodeProgramNotFound  = "program_not_found"
	CodeProcessNotFound  = "process_not_found"
	CodeContextNotFound  = "context_not_found"
	CodeProcessFinished  = "process_finished"
	CodeStdinClosed      = "stdin_closed"
	CodePermissionDenied = "permission_denied"
	CodeFileConflict     = "file_conflict"
	CodeDiskFull         = "disk_full"
	CodePortClosed       = "port_closed"
	CodeSandboxBusy      = "sandbox_busy"
	CodeSandboxError     = "sandbox_error"
)

// Codes that only a worker or server may answer with.
const (
	CodeSessionEnded     = "session_ended"
	CodePaused           = "session_paused"
	CodeForbidden        = "forbidden"
	CodeConflict         = "conflict"
	CodeImageUnavailable = "image_unavailable"
	CodeCorrupt          = "snapshot_corrupt"
	CodeQuarantined      = "session_quarantined"
	CodeUnavailable      = "worker_unavailable"
	CodeRevoked          = "worker_revoked"
	CodeStaleRules       = "stale_rules"
	CodeMintFailed       = "mint_failed"
	CodeInternal         = "internal"
)

var guestCodes = []string{
	CodeInvalid, CodeFileNotFound, CodeProgramNotFound, CodeProcessNotFound, CodeContextNotFound, CodeProcessFinished,
	CodeStdinClosed, CodePermissionDenied, CodeFileConflict, CodeDiskFull, CodePortClosed, CodeSandboxBusy, CodeSandboxError,
}

// Error is a refusal or failure that the other side reported.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// End accompanies CodeSessionEnded.
	End *End `json:"end,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with a formatted message.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// HasCode reports whether err is an Error with that code.
func HasCode(err error, code string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// FromGuest reduces a failed call on a guest agent to what a guest may say, so
// that a workload cannot speak in the platform's name.
func FromGuest(err error) *Error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return Errorf(CodeSandboxError, "the sandbox's agent did not answer: %.500s", err)
	}
	if !slices.Contains(guestCodes, e.Code) {
		return Errorf(CodeSandboxError, "%.5000s", e.Message)
	}
	return Errorf(e.Code, "%.5000s", e.Message)
}

// IsReported tells the other side's own answer from a failure to reach it.
func IsReported(err error) bool { return errors.As(err, new(*Error)) }
