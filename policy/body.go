package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"strings"
)

// MaxBody is the largest body that a rule can read, after any decompression.
const MaxBody = 1 << 20

// Body is a request's body as rules see it.
type Body struct {
	JSON json.RawMessage `json:"json,omitempty"`
	Push *Push           `json:"push,omitempty"`
	Call *Call           `json:"call,omitempty"`
	// Error says why the body cannot be read.
	Error string `json:"error,omitempty"`
	// Omitted is set when the body was read, but is too large for the record.
	Omitted bool `json:"omitted,omitempty"`

	value *any // JSON, parsed
}

// ReadBody accepts only JSON that every parser reads the same way.
func ReadBody(contentType string, decoded []byte) *Body {
	if len(decoded) == 0 {
		return &Body{}
	}
	if len(decoded) > MaxBody {
		return &Body{Error: "it is larger than 1 MiB"}
	}
	value, err := parseJSON(decoded)
	if err := cmp.Or(checkMedia(contentType), err); err != nil {
		return &Body{Error: err.Error()}
	}
	return &Body{JSON: bytes.Clone(decoded), value: &value}
}

func checkMedia(contentType string) error {
	media, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || !jsonMedia(media) {
		return fmt.Errorf("its content type is %.60q, not JSON", contentType)
	}
	if charset, given := parameters["charset"]; given && !strings.EqualFold(charset, "utf-8") && !strings.EqualFold(charset, "utf8") {
		return fmt.Errorf("its charset is %.40q, not UTF-8", charset)
	}
	return nil
}

func jsonMedia(media string) bool {
	return media == "application/json" || strings.HasPrefix(media, "application/") && strings.HasSuffix(media, "+json")
}

// read returns the parsed body, or nil if it is empty. One decoded from a record
// is parsed afresh and left unchanged, since decisions may share it.
func (b *Body) read() (*any, error) {
	switch err := b.fault(); {
	case err != nil:
		return nil, err
	case b.Push != nil:
		return nil, errors.New("it is a git push, not JSON")
	case b.Call != nil && len(b.JSON) == 0:
		return nil, errNotRead
	case len(b.JSON) == 0:
		return nil, nil
	case b.value != nil:
		return b.value, nil
	}
	value, err := parseJSON(b.JSON)
	return &value, err
}

func (b *Body) fault() error {
	switch {
	case b == nil:
		return errNotRead
	case b.Error != "":
		return errors.New(b.Error)
	case b.Omitted && len(b.JSON) == 0:
		return errors.New("it was not recorded")
	default:
		return nil
	}
}
