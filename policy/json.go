package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxDepth = 64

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

// valueAt follows keys that are joined by dots. It is nil if one is missing.
func valueAt(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		o, _ := value.(object)
		value = o.fields[key]
	}
	return value
}

// longText is a string as it was sent, with its quotes.
type longText []byte

func (t longText) String() (text string) {
	if bytes.IndexByte(t, '\\') < 0 {
		return string(t[1 : len(t)-1])
	}
	_ = json.Unmarshal(t, &text) // it is valid
	return text
}

func textOf(value any) string {
	if long, isLong := value.(longText); isLong {
		return long.String()
	}
	text, _ := value.(string)
	return text
}

func parseJSON(data []byte) (any, error) { return (&validJSON{rest: data, room: len(data)}).parse() }

// validJSON walks what json.Valid has accepted. Unmarshal would hide repeated keys,
// and Decoder.Token takes half a second over a megabyte of small values.
type validJSON struct {
	rest []byte
	// room is how many more values it takes.
	room int
	// With unread, the values of the keys that it names are left out, and long strings are left as longText.
	unread func(key string, depth int) bool
}

func (j *validJSON) parse() (any, error) {
	if !utf8.Valid(j.rest) {
		return nil, errors.New("it is not UTF-8")
	}
	if !json.Valid(j.rest) {
		return nil, errors.New("it is not one valid JSON value")
	}
	return j.value(0)
}

func (j *validJSON) peek() byte {
	for strings.IndexByte(" \t\r\n,:", j.rest[0]) >= 0 {
		j.rest = j.rest[1:]
	}
	return j.rest[0]
}

func (j *validJSON) take(n int) (taken []byte) {
	taken, j.rest = j.rest[:n], j.rest[n:]
	return taken
}

func (j *validJSON) value(depth int) (any, error) {
	j.room--
	switch first := j.peek(); {
	case j.room < 0:
		return nil, errors.New("it has too many values")
	case first == '"':
		quoted := j.quoted()
		if j.unread != nil && len(quoted) > 512 {
			return quoted, nil
		}
		return quoted.String(), nil
	case first != '{' && first != '[':
		return j.literal()
	case depth == maxDepth:
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	case j.take(1)[0] == '{':
		return j.object(depth + 1)
	default:
		return j.array(depth + 1)
	}
}

func (j *validJSON) quoted() longText {
	for end := 0; ; {
		end += 1 + bytes.IndexByte(j.rest[end+1:], '"')
		if escapes := end - len(bytes.TrimRight(j.rest[:end], `\`)); escapes%2 == 0 {
			return j.take(end + 1)
		}
	}
}

func (j *validJSON) skip() {
	for open := 0; ; {
		switch j.peek() {
		case '"':
			j.quoted()
		case '{', '[':
			j.rest, open = j.rest[1:], open+1
		case '}', ']':
			j.rest, open = j.rest[1:], open-1
		default:
			j.take(bytes.IndexAny(j.rest, " \t\r\n,]}"))
		}
		if open == 0 {
			return
		}
	}
}

func (j *validJSON) literal() (any, error) {
	end := bytes.IndexAny(j.rest, " \t\r\n,]}")
	if end < 0 {
		end = len(j.rest)
	}
	word := string(j.take(end))
	switch word {
	case "null":
		return nil, nil
	case "true", "false":
		return word == "true", nil
	}
	if whole, err := strconv.ParseInt(word, 10, 64); err == nil {
		return whole, nil
	}
	number, err := strconv.ParseFloat(word, 64)
	if err != nil {
		return nil, errors.New("it has a number that is out of range")
	}
	return number, nil
}

func (j *validJSON) array(depth int) (any, error) {
	items := []any{}
	for j.peek() != ']' {
		item, err := j.value(depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	j.take(1)
	return items, nil
}

func (j *validJSON) object(depth int) (any, error) {
	var o object
	if j.peek() != '}' {
		o = newObject()
	}
	for j.peek() != '}' {
		key := j.quoted().String()
		switch {
		case o.folded[fold(key)]:
			return nil, fmt.Errorf("it has the key %.60q twice, in the same or another case", key)
		case strings.ContainsAny(key, "\x00\ufffd"): // where parsers cut a key short, or drop half a surrogate pair
			return nil, fmt.Errorf("its key %.60q has a NUL or a broken character", key)
		case j.unread != nil && j.unread(key, depth):
			j.skip()
			o.set(key, nil)
			continue
		}
		value, err := j.value(depth)
		if err != nil {
			return nil, err
		}
		o.set(key, value)
	}
	j.take(1)
	return o, nil
}
