package server

import (
	"encoding/json"
	"net/http"

	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

const (
	linesType = "application/x-ndjson"
	bytesType = "application/octet-stream"
)

// beginLines starts a reply of JSON lines, and returns the function that sends one.
func beginLines[Line any](w http.ResponseWriter) func(Line) error {
	w.Header().Set("Content-Type", linesType)
	w.Header().Set("X-Accel-Buffering", "no")
	out := door.StallWriter{ResponseWriter: w}
	encoder := json.NewEncoder(out)
	return func(line Line) error {
		if err := encoder.Encode(line); err != nil {
			return err
		}
		return out.Flush()
	}
}
