package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// unsupported refuses an option, and says what to do in its place.
func unsupported(option, instead string) error {
	return problem.Invalid(option, "Bulkhead cannot honour this; %s", instead)
}

// message keeps what a native client would find in the problem's other fields.
func message(p *sdk.Problem) string {
	if p.ApprovalURL != "" && !strings.Contains(p.Detail, p.ApprovalURL) {
		return fmt.Sprintf("%s; it is decided at %s (%s)", p.Detail, p.ApprovalURL, p.Code)
	}
	return p.Error()
}

// writeProblem answers for the API. To E2B, a sandbox that has ended does not exist, and 409 can mean that it is paused already.
func writeProblem(w http.ResponseWriter, r *http.Request, p *sdk.Problem) {
	status := p.Status
	switch p.Code {
	case sdk.CodeSessionEnded, sdk.CodeTaskEnded:
		status = http.StatusNotFound
	case sdk.CodeSessionQuarantined:
		status = http.StatusForbidden
	case sdk.CodeSessionStarting:
		status = http.StatusServiceUnavailable
	}
	if p.RetryAfterSeconds > 0 && p.RetryAfterSeconds <= 60 {
		w.Header().Set("Retry-After", strconv.FormatInt(p.RetryAfterSeconds, 10))
	}
	writeError(w, r, status, message(p))
}

func writeError(w http.ResponseWriter, r *http.Request, status int, message string) {
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // net/http would otherwise wait for more of the body
	}
	var code any = status
	if isRPC(r) {
		code = rpcCode(status)
	}
	door.WriteJSON(w, status, map[string]any{"code": code, "message": message})
}

// gone is true of what E2B's clients must see as a sandbox that is not running. A session's tokens end with it.
func gone(p *sdk.Problem) bool {
	return slices.Contains([]string{
		sdk.CodeSessionEnded, sdk.CodeTaskEnded, sdk.CodeSessionPaused, sdk.CodeSessionQuarantined, sdk.CodeUnauthenticated, sdk.CodeNotFound,
	}, p.Code)
}

// envdError is how a sandbox's own routes say what went wrong.
func envdError(p *sdk.Problem) (status int, _ string) {
	switch {
	case gone(p):
		return http.StatusBadGateway, "The sandbox was not found: " + message(p)
	case p.Code == sdk.CodeProcessFinished:
		return http.StatusNotFound, message(p)
	case p.Code == sdk.CodeInvalidRequest && strings.HasPrefix(p.Detail, "user: "):
		return http.StatusUnauthorized, message(p)
	case p.Status == http.StatusBadGateway:
		return http.StatusInternalServerError, message(p)
	case p.Status == http.StatusConflict && p.Code != sdk.CodeFileConflict:
		return http.StatusPreconditionFailed, message(p)
	default:
		return p.Status, message(p)
	}
}

var rpcCodes = map[int]string{
	http.StatusBadRequest: "invalid_argument", http.StatusRequestEntityTooLarge: "invalid_argument", http.StatusUnauthorized: "unauthenticated",
	http.StatusForbidden: "permission_denied", http.StatusNotFound: "not_found", http.StatusConflict: "already_exists",
	http.StatusPreconditionFailed: "failed_precondition", http.StatusTooManyRequests: "resource_exhausted", http.StatusNotImplemented: "unimplemented",
	http.StatusBadGateway: "unavailable",
}

func rpcCode(status int) string { return cmp.Or(rpcCodes[status], "internal") }
