package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// query is a query string, with enough kept to tell when a key has no one value.
type query struct {
	values map[string]any
	// spellings counts the keys under each queryKey.
	spellings map[string]int
	// fault is set when parsers would disagree about where keys begin and end.
	fault error
}

func parseQuery(raw string) *query {
	q := &query{}
	if raw == "" {
		return q
	}
	q.values, q.spellings = map[string]any{}, map[string]int{}
	if strings.ContainsAny(raw, ";#") {
		q.fault = errors.New("it has an unescaped ; or #")
	}
	for pair := range strings.FieldsFuncSeq(raw, func(r rune) bool { return r == '&' || r == ';' }) {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(rawKey)
		value, valueErr := url.QueryUnescape(rawValue)
		if keyErr != nil || valueErr != nil || strings.ContainsRune(key+" "+value, utf8.RuneError) ||
			strings.ContainsFunc(key, unicode.IsControl) || strings.Contains(value, "\x00") {
			q.fault = errors.New("it has a broken escape or a control character")
		}
		q.values[key] = value
		q.spellings[queryKey(key)]++
		if base, _, nested := strings.Cut(key, "["); nested && queryKey(base) != queryKey(key) {
			q.spellings[queryKey(base)]++ // a[b] replaces a
		}
	}
	return q
}

var phpKey = strings.NewReplacer(".", "_", " ", "_")

// queryKey is the same for all keys that some framework merges: a_b, A.b, a_b[].
func queryKey(key string) string {
	key, _, _ = strings.Cut(key, "\x00")
	key = phpKey.Replace(fold(strings.TrimLeft(key, " []")))
	base, rest, _ := strings.Cut(strings.ReplaceAll(key, "]", ""), "[")
	if strings.Trim(rest, "0123456789[") == "" {
		return base
	}
	return base + "_" + strings.TrimRight(rest, "[")
}

// check returns an error if an upstream could read the key otherwise than as its value here.
func (q *query) check(key string) error {
	_, exact := q.values[key]
	switch spellings := q.spellings[queryKey(key)]; {
	case q.fault != nil:
		return q.fault
	case spellings > 1:
		return fmt.Errorf("it repeats the key %.60q", key)
	case spellings == 1 && !exact:
		return fmt.Errorf("it has another spelling of the key %.60q", key)
	default:
		return nil
	}
}
