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

func parseJSON(data []byte) (any, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	if !json.Valid(data) {
		return nil, errors.New("it is not one valid JSON value")
	}
	return (&validJSON{data}).value(0)
}

// validJSON walks what json.Valid has accepted. Unmarshal would hide repeated keys,
// and Decoder.Token takes half a second over a megabyte of small values.
type validJSON struct{ rest []byte }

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
	switch first := j.peek(); {
	case first == '"':
		return j.text(), nil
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

func (j *validJSON) text() (text string) {
	end, escaped := 1, false
	for ; j.rest[end] != '"'; end++ {
		if j.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := j.take(end + 1)
	if !escaped {
		return string(quoted[1:end])
	}
	_ = json.Unmarshal(quoted, &text) // it is valid
	return text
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
		key := j.text()
		switch {
		case o.folded[fold(key)]:
			return nil, fmt.Errorf("it has the key %.60q twice, in the same or another case", key)
		case strings.ContainsAny(key, "\x00\ufffd"): // where parsers cut a key short, or drop half a surrogate pair
			return nil, fmt.Errorf("its key %.60q has a NUL or a broken character", key)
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
