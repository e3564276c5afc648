package server

import (
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
)

// sendAttachment sends what a workload may have written, so no browser may render or run it.
func (x exchange) sendAttachment(mediaType, name string, write func(io.Writer) error) {
	header := x.w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	if write(stallWriter{x.w}) != nil {
		panic(http.ErrAbortHandler) // a part must not look like the whole
	}
}

// sendBody is sendAttachment for what a call has opened, unless that failed.
func (x exchange) sendBody(body io.ReadCloser, err error, mediaType, name string) error {
	if err == nil {
		defer body.Close()
		x.sendAttachment(mediaType, name, func(w io.Writer) error { return stream.Copy(w, body) })
	}
	return err
}

// textCell keeps a spreadsheet from running text as a formula, and a terminal from acting on it.
func textCell(cell string) string {
	cell = text.Visible(cell)
	if trimmed := strings.TrimSpace(cell); trimmed != "" && strings.ContainsRune("=+-@'", rune(trimmed[0])) {
		return "'" + cell
	}
	return cell
}
