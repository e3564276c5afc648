package server

import (
	"io"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/stream"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// sendBody is door.SendAttachment for what a call has opened, unless that failed.
func (x exchange) sendBody(body io.ReadCloser, err error, mediaType, name string) error {
	if err == nil {
		defer body.Close()
		err = door.SendAttachment(x.w, x.r, mediaType, name, func(w io.Writer) error { return stream.Copy(w, body) })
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
