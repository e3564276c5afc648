package door

import (
	"encoding/json"
	"maps"
	"net/http"
	"strconv"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// ProblemType is the media type of an error.
const ProblemType = "application/problem+json"

// ProblemHeaders are those that go with an error.
func ProblemHeaders(p *sdk.Problem) http.Header {
	header := http.Header{}
	if p.Status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", "Bearer")
	}
	if p.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.FormatInt(p.RetryAfterSeconds, 10))
	}
	return header
}

// WriteProblem answers with an error.
func WriteProblem(w http.ResponseWriter, r *http.Request, p *sdk.Problem) {
	maps.Copy(w.Header(), ProblemHeaders(p))
	w.Header().Set("Content-Type", ProblemType)
	if r.ContentLength != 0 {
		// net/http would otherwise wait for more of the body before it replies.
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p)
}
