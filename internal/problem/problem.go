// Package problem makes the API's errors. A code always has the same status and
// the same advice on retrying.
package problem

import (
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

type kind struct {
	status    int
	retryable bool
}

var kinds = map[string]kind{
	sdk.CodeInvalidRequest:      {status: http.StatusBadRequest},
	sdk.CodeProgramNotFound:     {status: http.StatusBadRequest},
	sdk.CodeUnauthenticated:     {status: http.StatusUnauthorized},
	sdk.CodePermissionDenied:    {status: http.StatusForbidden},
	sdk.CodeForbidden:           {status: http.StatusForbidden},
	sdk.CodeTenantSuspended:     {status: http.StatusForbidden},
	sdk.CodeWorkerRevoked:       {status: http.StatusForbidden},
	sdk.CodeKilled:              {status: http.StatusForbidden},
	sdk.CodeApprovalRequired:    {status: http.StatusForbidden, retryable: true},
	sdk.CodeNotAssured:          {status: http.StatusForbidden},
	sdk.CodeApprovalDenied:      {status: http.StatusForbidden},
	sdk.CodeTooManyApprovals:    {status: http.StatusTooManyRequests, retryable: true},
	sdk.CodeSessionQuarantined:  {status: http.StatusConflict},
	sdk.CodeSessionPaused:       {status: http.StatusConflict},
	sdk.CodeImageUnavailable:    {status: http.StatusBadGateway, retryable: true},
	sdk.CodeBuildFailed:         {status: http.StatusUnprocessableEntity},
	sdk.CodeSnapshotCorrupt:     {status: http.StatusUnprocessableEntity},
	sdk.CodePortClosed:          {status: http.StatusBadGateway, retryable: true},
	sdk.CodeConflict:            {status: http.StatusConflict},
	sdk.CodeTaskEnded:           {status: http.StatusConflict},
	sdk.CodeQuotaExceeded:       {status: http.StatusTooManyRequests, retryable: true},
	sdk.CodeRateLimited:         {status: http.StatusTooManyRequests, retryable: true},
	sdk.CodeIssuerUnavailable:   {status: http.StatusServiceUnavailable, retryable: true},
	sdk.CodeNotFound:            {status: http.StatusNotFound},
	sdk.CodeProcessNotFound:     {status: http.StatusNotFound},
	sdk.CodeContextNotFound:     {status: http.StatusNotFound},
	sdk.CodeFileNotFound:        {status: http.StatusNotFound},
	sdk.CodeMethodNotAllowed:    {status: http.StatusMethodNotAllowed},
	sdk.CodeIdempotencyConflict: {status: http.StatusConflict},
	sdk.CodeSessionStarting:     {status: http.StatusConflict, retryable: true},
	sdk.CodeSessionEnded:        {status: http.StatusConflict},
	sdk.CodeProcessRunning:      {status: http.StatusConflict, retryable: true},
	sdk.CodeProcessFinished:     {status: http.StatusConflict},
	sdk.CodeStdinClosed:         {status: http.StatusConflict},
	sdk.CodeFileConflict:        {status: http.StatusConflict},
	sdk.CodeTooLarge:            {status: http.StatusRequestEntityTooLarge},
	sdk.CodeUnsupportedEncoding: {status: http.StatusUnsupportedMediaType},
	sdk.CodeSandboxBusy:         {status: http.StatusTooManyRequests, retryable: true},
	sdk.CodeHeadersTooLarge:     {status: http.StatusRequestHeaderFieldsTooLarge},
	sdk.CodeInternal:            {status: http.StatusInternalServerError, retryable: true},
	sdk.CodeStartFailed:         {status: http.StatusInternalServerError, retryable: true},
	sdk.CodeSandboxError:        {status: http.StatusBadGateway},
	sdk.CodeNoCapacity:          {status: http.StatusServiceUnavailable, retryable: true},
	sdk.CodeWorkerUnavailable:   {status: http.StatusServiceUnavailable, retryable: true},
	sdk.CodeNotRecorded:         {status: http.StatusServiceUnavailable, retryable: true},
	sdk.CodeDiskFull:            {status: http.StatusInsufficientStorage},
}

// New returns the problem with that code.
func New(code, format string, args ...any) *sdk.Problem {
	k, known := kinds[code]
	if !known {
		code, k = sdk.CodeInternal, kinds[sdk.CodeInternal]
	}
	return &sdk.Problem{
		Type: "urn:bulkhead:problem:" + code, Title: http.StatusText(k.status), Status: k.status,
		Code: code, Detail: fmt.Sprintf(format, args...), Retryable: k.retryable,
	}
}

// Invalid blames one field of the request.
func Invalid(field, format string, args ...any) *sdk.Problem {
	p := New(sdk.CodeInvalidRequest, "%s: %s", field, fmt.Sprintf(format, args...))
	p.Field = field
	return p
}

// NotFound says the same of a resource that does not exist and of one that
// belongs to someone else.
func NotFound(resource string) *sdk.Problem { return New(sdk.CodeNotFound, "no such %s", resource) }

// RateLimited refuses at one of the server's own limits, which are no tenant's quota.
func RateLimited(wait time.Duration, format string, args ...any) *sdk.Problem {
	p := New(sdk.CodeRateLimited, format, args...)
	p.RetryAfterSeconds = int64(math.Ceil(wait.Seconds()))
	p.Detail += fmt.Sprintf("; retry in %d s", p.RetryAfterSeconds)
	return p
}
