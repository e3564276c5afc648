package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

type object = map[string]any

// text is content in either format: a string, or a list of parts.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var parts []struct{ Text string }
	if json.Unmarshal(data, &parts) != nil {
		return json.Unmarshal(data, (*string)(t))
	}
	for _, part := range parts {
		*t += text(part.Text + "\n")
	}
	return nil
}

func encode(value any) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(encoded.String())
}

func newID(prefix string) string { return prefix + "_" + rand.Text() }

// tokens is the usual estimate, of four bytes to each.
func tokens(bytes int) int { return bytes/4 + 1 }

// send writes one server-sent event. Both providers repeat its name in its data.
func send(w http.ResponseWriter, name string, event object) {
	event["type"] = name
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, encode(event))
	_ = http.NewResponseController(w).Flush()
}

// pieces cuts a reply into deltas.
func pieces(whole string) []string { return strings.SplitAfter(whole, " ") }

func refuse(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusBadRequest)
	fmt.Fprintln(w, encode(object{"type": "error", "error": object{"type": "invalid_request_error", "message": err.Error()}}))
}
