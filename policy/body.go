package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"strings"
	"unicode/utf8"
)

// MaxBody is the largest body that a rule can read, after any decompression.
const MaxBody = 1 << 20

const maxDepth = 64

// Body is a request's body as rules see it.
type Body struct {
	JSON json.RawMessage `json:"json,omitempty"`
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
	media, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || !jsonMedia(media) {
		return &Body{Error: fmt.Sprintf("its content type is %.60q, not JSON", contentType)}
	}
	if charset, given := parameters["charset"]; given && !strings.EqualFold(charset, "utf-8") && !strings.EqualFold(charset, "utf8") {
		return &Body{Error: fmt.Sprintf("its charset is %.40q, not UTF-8", charset)}
	}
	value, err := parseJSON(decoded)
	if err != nil {
		return &Body{Error: err.Error()}
	}
	return &Body{JSON: bytes.Clone(decoded), value: &value}
}

func jsonMedia(media string) bool {
	return media == "application/json" || strings.HasPrefix(media, "application/") && strings.HasSuffix(media, "+json")
}

// read returns the parsed body, or nil if it is empty. One decoded from a record
// is parsed afresh and left unchanged, since decisions may share it.
func (b *Body) read() (*any, error) {
	switch {
	case b == nil:
		return nil, errors.New("it was not read")
	case b.Error != "":
		return nil, errors.New(b.Error)
	case b.Omitted && len(b.JSON) == 0:
		return nil, errors.New("it was not recorded")
	case len(b.JSON) == 0:
		return nil, nil
	case b.value != nil:
		return b.value, nil
	}
	value, err := parseJSON(b.JSON)
	return &value, err
}

// object is a JSON object that can tell a missing key from one in another case.
type object struct {
	fields map[string]any
	folded map[string]bool
}

func newObject() object { return object{map[string]any{}, map[string]bool{}} }

func (o object) set(key string, value any) { o.fields[key], o.folded[fold(key)] = value, true }

// misspells reports whether the key is there, but only in another case.
func (o object) misspells(key string) bool {
	_, exact := o.fields[key]
	return !exact && o.folded[fold(key)]
}

func parseJSON(data []byte) (any, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	value, err := parseValue(decoder, 0)
	if err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("something follows its JSON")
	}
	return value, nil
}

var errNotJSON = errors.New("it is not valid JSON")

func parseValue(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, errNotJSON
	}
	switch token := token.(type) {
	case json.Number:
		if whole, err := token.Int64(); err == nil {
			return whole, nil
		}
		number, err := token.Float64()
		if err != nil {
			return nil, errors.New("it has a number that is out of range")
		}
		return number, nil
	case json.Delim:
		if depth == maxDepth {
			return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
		}
		if token == '{' {
			return parseObject(decoder, depth+1)
		}
		return parseArray(decoder, depth+1)
	default:
		return token, nil
	}
}

func parseArray(decoder *json.Decoder, depth int) (any, error) {
	items := []any{}
	for decoder.More() {
		item, err := parseValue(decoder, depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, errNotJSON
	}
	return items, nil
}

func parseObject(decoder *json.Decoder, depth int) (any, error) {
	o := newObject()
	for decoder.More() {
		token, err := decoder.Token()
		key, isKey := token.(string)
		switch {
		case err != nil || !isKey:
			return nil, errNotJSON
		case o.folded[fold(key)]:
			return nil, fmt.Errorf("it has the key %.60q twice, in the same or another case", key)
		case strings.ContainsAny(key, "\x00\ufffd"): // where parsers cut a key short, or drop half a surrogate pair
			return nil, fmt.Errorf("its key %.60q has a NUL or a broken character", key)
		}
		value, err := parseValue(decoder, depth)
		if err != nil {
			return nil, err
		}
		o.set(key, value)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, errNotJSON
	}
	return o, nil
}
