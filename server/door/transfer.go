package door

import (
	"bytes"
	"io"
	"mime"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	// MaxJSONBody bounds every body that is not a stream.
	MaxJSONBody = 8 << 20
	// StallTimeout is how long a client may leave a transfer standing still.
	StallTimeout = 2 * time.Minute
)

// BufferJSON reads a bounded body. Every such body is JSON, whatever its
// Content-Type says, so that a plain `curl -d` works.
func BufferJSON(w http.ResponseWriter, r *http.Request) error {
	tooLarge := problem.New(sdk.CodeTooLarge, "the body is over the limit of %d bytes", MaxJSONBody)
	if r.ContentLength > MaxJSONBody {
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(PatientBody(w, r), MaxJSONBody+1))
	switch {
	case err != nil:
		return problem.Invalid("body", "%v", err)
	case len(body) > MaxJSONBody:
		return tooLarge
	case !utf8.Valid(body):
		return problem.Invalid("body", "must be UTF-8; send other bytes as base64")
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Type", "application/json")
	return nil
}

// PatientBody is the request's body, failing when it stalls however long it runs.
func PatientBody(w http.ResponseWriter, r *http.Request) io.Reader {
	if r.ContentLength == 0 {
		return http.NoBody
	}
	return &stallReader{body: r.Body, control: http.NewResponseController(w)}
}

type stallReader struct {
	body    io.Reader
	control *http.ResponseController
	err     error
}

func (r *stallReader) Read(p []byte) (n int, _ error) {
	// A deadline set after the end would cut off net/http's watch for a disconnect.
	if r.err == nil {
		_ = r.control.SetReadDeadline(time.Now().Add(StallTimeout))
		n, r.err = r.body.Read(p)
	}
	return n, r.err
}

// StallWriter is a response that fails when the client stops reading it.
type StallWriter struct{ http.ResponseWriter }

func (w StallWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(StallTimeout))
	return w.ResponseWriter.Write(p)
}

// Flush sends what has been written.
func (w StallWriter) Flush() error { return http.NewResponseController(w.ResponseWriter).Flush() }

// SendAttachment sends what a workload may have written, so no browser may render or run it.
func SendAttachment(w http.ResponseWriter, mediaType, name string, write func(io.Writer) error) {
	header := w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	if write(StallWriter{w}) != nil {
		panic(http.ErrAbortHandler) // a part must not look like the whole
	}
}
