package door

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	// MaxJSONBody bounds every body that is not a stream.
	MaxJSONBody = 8 << 20
	// StallTimeout is how long a client may leave a transfer standing still.
	StallTimeout = 2 * time.Minute
	// A body that is held whole has firstBytes to arrive, and a second more for each slowestRate bytes.
	firstBytes  = 10 * time.Second
	slowestRate = 8 << 10
	maxDepth    = 100
	// A tenant's bodies over smallBody take turns to arrive, so that slow ones cannot fill the server.
	smallBody, maxLargeBodies = 64 << 10, 16
)

var largeBodies turns.ByKey

// BufferJSON reads a bounded body. Every such body is JSON, whatever its
// Content-Type says, so that a plain `curl -d` works.
func BufferJSON(w http.ResponseWriter, r *http.Request) error {
	tooLarge := problem.New(sdk.CodeTooLarge, "the body is over the limit of %d bytes", MaxJSONBody)
	if r.ContentLength > MaxJSONBody {
		return tooLarge
	}
	var body []byte
	var err error
	if r.ContentLength <= smallBody { // one of unknown length may be small too, as a kill's is
		body, err = io.ReadAll(io.LimitReader(PromptBody(w, r), smallBody+1))
	}
	if err == nil && (r.ContentLength > smallBody || len(body) > smallBody) {
		done, refused := largeBodies.Take(r.Context(), cmp.Or(Caller(r.Context()), &tenants.Caller{}).TenantID, maxLargeBodies)
		if refused != nil {
			return refused
		}
		defer done()
		body, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(body), PromptBody(w, r)), MaxJSONBody+1))
	}
	switch {
	case err != nil:
		return problem.Invalid("body", "%v", err)
	case len(body) > MaxJSONBody:
		return tooLarge
	case !utf8.Valid(body):
		return problem.Invalid("body", "must be UTF-8; send other bytes as base64")
	case text.NestsBeyond(body, maxDepth):
		return problem.Invalid("body", "nests deeper than %d levels", maxDepth)
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Type", "application/json")
	return nil
}

// AwaitBody bounds the wait for a body that no handler reads, which net/http would drain for ever.
func AwaitBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(firstBytes))
	}
}

// PatientBody is the request's body, failing when it stalls however long it runs.
func PatientBody(w http.ResponseWriter, r *http.Request) io.Reader {
	return timedBody(w, r, func(int64) time.Time { return time.Now().Add(StallTimeout) })
}

// PromptBody is the request's body for a caller that holds it whole, so a trickle fails too.
func PromptBody(w http.ResponseWriter, r *http.Request) io.Reader {
	began := time.Now()
	return timedBody(w, r, func(read int64) time.Time { return began.Add(firstBytes + time.Duration(read/slowestRate)*time.Second) })
}

func timedBody(w http.ResponseWriter, r *http.Request, deadline func(read int64) time.Time) io.Reader {
	if r.ContentLength == 0 {
		return http.NoBody
	}
	return &timedReader{body: r.Body, control: http.NewResponseController(w), deadline: deadline}
}

type timedReader struct {
	body     io.Reader
	control  *http.ResponseController
	deadline func(read int64) time.Time
	read     int64
	err      error
}

func (r *timedReader) Read(p []byte) (n int, _ error) {
	// A deadline set after the end would cut off net/http's watch for a disconnect.
	if r.err == nil {
		_ = r.control.SetReadDeadline(r.deadline(r.read))
		if n, r.err = r.body.Read(p); errors.Is(r.err, os.ErrDeadlineExceeded) {
			r.err = errors.New("it arrived too slowly")
		}
		r.read += int64(n)
	}
	return n, r.err
}

// StallWriter is a response that fails when the client stops reading it.
type StallWriter struct{ http.ResponseWriter }

func (w StallWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(StallTimeout))
	return w.ResponseWriter.Write(p)
}

// Flush sends what has been written. The deadline goes too, as HTTP/2 would hold it against a stream that is only quiet.
func (w StallWriter) Flush() error {
	control := http.NewResponseController(w.ResponseWriter)
	err := control.Flush()
	if err == nil {
		_ = control.SetWriteDeadline(time.Time{})
	}
	return err
}

// FlushError is the name by which http.ResponseController knows Flush.
func (w StallWriter) FlushError() error { return w.Flush() }

// Unwrap lets http.ResponseController hijack the connection.
func (w StallWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteJSON sends a whole reply, which has no body if it is nil.
func WriteJSON(w http.ResponseWriter, status int, reply any) {
	if reply == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(StallWriter{w}).Encode(reply)
}

// SendAttachment sends what a workload may have written, so no browser may render or run it.
// It returns a failure that comes before the first byte. A later one breaks the connection.
func SendAttachment(w http.ResponseWriter, r *http.Request, mediaType, name string, write func(io.Writer) error) error {
	if !r.ProtoAtLeast(1, 1) {
		return problem.Invalid("protocol", "a download needs HTTP/1.1 or later, from a proxy too: %s cannot tell a part from the whole", r.Proto)
	}
	header := w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	body := &attachment{StallWriter: StallWriter{w}}
	err := write(body)
	if err != nil && body.begun {
		_ = body.Flush()            // or a short part would read as no answer, which clients retry
		panic(http.ErrAbortHandler) // a part must not look like the whole
	} else if err != nil {
		header.Del("Content-Disposition")
	}
	return err
}

type attachment struct {
	StallWriter
	begun bool
}

func (a *attachment) Write(p []byte) (int, error) {
	a.begun = true
	return a.StallWriter.Write(p)
}
