// Package http1 is the server side of HTTP/1.1 for a client that is not trusted.
//
// net/http's server repairs what this one must refuse, and leaves no sign of it:
// it drops Content-Length beside Transfer-Encoding, joins folded lines, and takes
// a bare LF for the end of a line.
package http1

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// The bounds of a request line with its headers.
const (
	MaxHead   = 64 << 10
	MaxFields = 256
)

// Malformed says why a request cannot be read in just one way.
type Malformed string

func (m Malformed) Error() string { return string(m) }

// Head is a request up to its body.
type Head struct {
	Method, Target string
	Header         http.Header
	// Length is the body's, or -1 if it is chunked.
	Length int64
	// Old is set for HTTP/1.0.
	Old bool
}

// readHead returns as much as it could read, even with an error.
func readHead(r *bufio.Reader) (Head, error) {
	head, room := Head{Header: http.Header{}}, MaxHead
	line, err := readLine(r, &room)
	if line == "" && err == nil { // some clients end a body with a spare line break
		line, err = readLine(r, &room)
	}
	if err != nil {
		return head, err
	}
	parts := strings.SplitN(line, " ", 3)
	if len(parts) != 3 || !httpguts.ValidHeaderFieldName(parts[0]) {
		return head, Malformed("the request line is malformed")
	}
	head.Method, head.Target, head.Old = parts[0], parts[1], parts[2] == "HTTP/1.0"
	if parts[2] == "HTTP/2.0" {
		return head, Malformed("HTTP/2 is carried only over TLS")
	} else if parts[2] != "HTTP/1.1" && !head.Old {
		return head, Malformed("the request line does not end in HTTP/1.1 or HTTP/1.0")
	}
	for range MaxFields + 1 {
		if line, err = readLine(r, &room); err != nil {
			return head, err
		}
		name, value, found := strings.Cut(line, ":")
		switch {
		case line == "":
			head.Length, err = head.framing()
			return head, err
		case line[0] == ' ' || line[0] == '\t':
			return head, Malformed("a header is folded over two lines")
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return head, Malformed("a header's name or value has a character that is not allowed")
		}
		head.Header.Add(name, strings.Trim(value, " \t"))
	}
	return head, Malformed("the request has more than 256 headers")
}

func readLine(r *bufio.Reader, room *int) (string, error) {
	var start []byte
	for {
		line, err := r.ReadSlice('\n')
		if *room -= len(line); *room < 0 {
			return "", Malformed("the request line and headers are larger than 64 KiB")
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			start = append(start, line...)
			continue
		} else if err != nil {
			return "", err
		}
		if start != nil {
			line = append(start, line...)
		}
		if len(line) < 2 || bytes.IndexByte(line, '\r') != len(line)-2 {
			return "", Malformed("a line has a bare LF or CR")
		}
		return string(line[:len(line)-2]), nil
	}
}

func (h Head) framing() (int64, error) {
	codings := h.Header["Transfer-Encoding"]
	switch {
	case len(h.Header["Host"]) > 1:
		return 0, Malformed("the request has two Host headers")
	case codings == nil:
		return ContentLength(h.Header)
	case h.Header["Content-Length"] != nil:
		return 0, Malformed("the request has both Content-Length and Transfer-Encoding")
	case h.Old || len(codings) > 1 || strings.ToLower(codings[0]) != "chunked" || len(codings[0]) != len("chunked"):
		return 0, Malformed("the only Transfer-Encoding is chunked, once, in HTTP/1.1")
	}
	return -1, nil
}

// ContentLength returns the length that the headers declare, or 0 if they do not.
func ContentLength(header http.Header) (int64, error) {
	values := header["Content-Length"]
	if len(values) == 0 {
		return 0, nil
	}
	for _, value := range values {
		if value != values[0] {
			return 0, Malformed("the request's Content-Length headers differ")
		}
	}
	length, err := strconv.ParseUint(values[0], 10, 62)
	if err != nil {
		return 0, Malformed("the request's Content-Length is not a plain number")
	}
	return int64(length), nil
}
