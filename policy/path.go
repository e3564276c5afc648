package policy

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const maxPath = 8192

var escapeSequence = regexp.MustCompile(`%([0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})`)

// requestPath is a path that has one meaning, but for its encoded slashes.
type requestPath struct {
	decoded      string
	segments     []string // an encoded slash stays inside its segment
	encodedSlash bool
	// loose is how a forgiving upstream could read it: one way, or two with encoded slashes.
	loose [][]string
}

// parsePath refuses a path that the gateway and an upstream could read differently.
func parsePath(raw string) (*requestPath, error) {
	switch {
	case !strings.HasPrefix(raw, "/"):
		return nil, errors.New("does not start with /")
	case len(raw) > maxPath:
		return nil, errors.New("is longer than 8192 bytes")
	case strings.ContainsAny(raw, "?# "):
		return nil, errors.New("has an unescaped space, ? or #")
	}
	decoded, err := url.PathUnescape(raw)
	if err != nil {
		return nil, errors.New("has a % that starts no escape")
	}
	if err := checkDecoded(decoded); err != nil {
		return nil, err
	}
	if normal := norm.NFKC.String(decoded); normal != decoded {
		if checkDecoded(normal) != nil || strings.Count(normal, "/") != strings.Count(decoded, "/") {
			return nil, errors.New("has a character that can be read as a separator")
		}
	}
	p := &requestPath{decoded: decoded, segments: strings.Split(raw[1:], "/")}
	for i, segment := range p.segments {
		p.segments[i], _ = url.PathUnescape(segment) // the whole path unescaped
	}
	p.loose = [][]string{loosen(p.segments)}
	if p.encodedSlash = strings.Count(decoded, "/") != len(p.segments); p.encodedSlash {
		p.loose = append(p.loose, loosen(strings.Split(decoded[1:], "/")))
	}
	return p, nil
}

func checkDecoded(path string) error {
	switch {
	case strings.ContainsRune(path, utf8.RuneError): // which is also what a record makes of a bad byte
		return errors.New("is not UTF-8")
	case strings.ContainsFunc(path, unicode.IsControl):
		return errors.New("has a control character")
	case strings.Contains(path, `\`):
		return errors.New("has a backslash")
	case strings.Contains(path, ";"):
		return errors.New("has a ; parameter")
	case strings.Contains(path, "//"):
		return errors.New("has a double slash")
	case strings.Contains(path, "%") && escapeSequence.MatchString(path):
		return errors.New("is encoded twice")
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && trimSegment(segment) == "" {
			return errors.New("has a dot segment, or a blank one")
		}
	}
	return nil
}

// trimSegment drops what Windows and some routers ignore.
func trimSegment(segment string) string {
	return strings.TrimLeft(strings.TrimRight(segment, ". "), " ")
}

func foldSegment(segment string) string { return fold(norm.NFKC.String(segment)) }

// loosen drops what many upstreams ignore: letter case and a trailing slash.
func loosen(segments []string) []string {
	loose := make([]string, 0, len(segments))
	for _, segment := range segments {
		if segment != "" {
			loose = append(loose, trimSegment(foldSegment(segment)))
		}
	}
	return loose
}
