package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// refusal is why a request cannot be decided on its merits.
type refusal struct {
	code  string
	cause error
}

// subject is a request in the course of one decision.
type subject struct {
	Request
	path  *requestPath // nil on an uninspected channel
	query *query

	bodyRead, messagesRead, fieldsRead    bool
	json                                  any
	emptyBody                             bool
	messages, fields                      []message
	bodyFault, messagesFault, fieldsFault error
	routed                                *route

	cost uint64 // of the current layer's conditions
}

var overrideHeaders = []string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-method"}

// Some frameworks route by these instead of the path.
var rewriteHeaders = []string{"x-original-url", "x-original-uri", "x-rewrite-url"}

// examine refuses what no rule could decide safely.
func examine(request Request) (*subject, *refusal) {
	s := &subject{Request: request}
	refuse := func(code, format string, args ...any) (*subject, *refusal) {
		return s, &refusal{code, fmt.Errorf(format, args...)}
	}
	if host, err := CanonicalHost(s.Host); err != nil || host != s.Host {
		return refuse(CodeInvalidRequest, "%.100q is not a host name in its canonical form", s.Host)
	}
	switch {
	case uninspected(s.Channel):
		return s, nil
	case s.Channel != ChannelHTTP && s.Channel != ChannelWebSocket:
		return refuse(CodeInvalidRequest, "there is no channel %.20q", s.Channel)
	case s.Scheme != schemeHTTP && s.Scheme != schemeHTTPS:
		return refuse(CodeInvalidRequest, "there is no scheme %.20q", s.Scheme)
	case !plainMethod(s.Method):
		return refuse(CodeInvalidRequest, "the method %.20q is not a word in upper case", s.Method)
	case s.Method == "CONNECT" && s.Channel == ChannelHTTP:
		return refuse(CodeInvalidRequest, "CONNECT would open a tunnel that no rule can see into")
	}
	var err error
	if s.path, err = parsePath(s.Path); err != nil {
		return refuse(CodeAmbiguousPath, "the path %.100q %w, so the upstream could read it differently", s.Path, err)
	}
	if name := s.hasHeader(overrideHeaders); name != "" {
		return refuse(CodeMethodOverride, "the header %s could change the method; send the real method", name)
	}
	if name := s.hasHeader(rewriteHeaders); name != "" {
		return refuse(CodeAmbiguousPath, "the header %s could change the path; send the real path", name)
	}
	if s.query = parseQuery(s.Query); s.query.spellings["_method"] > 0 {
		return refuse(CodeMethodOverride, "_method in the query could change the method; send the real method")
	}
	if s.Body != nil && s.readBody() == nil {
		if o, _ := s.json.(object); o.folded["_method"] {
			return refuse(CodeMethodOverride, "_method in the body could change the method; send the real method")
		}
	}
	return s, nil
}

func plainMethod(method string) bool {
	return method != "" && len(method) <= 32 && !strings.ContainsFunc(method, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' })
}

// hasHeader returns the first of the names that is there. CGI reads _ as -.
func (s *subject) hasHeader(names []string) string {
	first := len(names)
	for header := range s.Headers {
		if header == "" || header[0] != 'x' && header[0] != 'X' {
			continue
		}
		header = strings.ReplaceAll(header, "_", "-")
		for i, name := range names[:first] {
			if strings.EqualFold(header, name) {
				first = i
			}
		}
	}
	if first == len(names) {
		return ""
	}
	return names[first]
}

// readBody gives a request that is not meant to have a body an empty object.
func (s *subject) readBody() error {
	if s.bodyRead {
		return s.bodyFault
	}
	s.bodyRead = true
	switch value, err := s.Body.read(); {
	case err != nil:
		s.bodyFault = err
	case value != nil:
		s.json = *value
	case s.Method == "GET" || s.Method == "HEAD" || s.Method == "DELETE" || s.Method == "OPTIONS":
		s.json, s.emptyBody = object{}, true
	default:
		s.bodyFault = errors.New("it is empty")
	}
	return s.bodyFault
}

func (s *subject) readMessages() error {
	if err := s.readBody(); err != nil || s.messagesRead {
		return cmp.Or(err, s.messagesFault)
	}
	s.messagesRead = true
	if s.emptyBody {
		s.messages = []message{{}}
	} else {
		s.messages, s.messagesFault = parseMessages(s.json)
	}
	// A server may route by these headers instead of the body.
	for _, m := range s.messages {
		method, name := s.Headers["mcp-method"], s.Headers["mcp-name"]
		if method != "" && method != m.method || name != "" && m.method == toolCall && name != m.tool {
			s.messages, s.messagesFault = nil, errors.New("it disagrees with the Mcp-Method or Mcp-Name header")
		}
	}
	return s.messagesFault
}

// String leaves the query out, since it may hold credentials.
func (r Request) String() string {
	place := net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port)))
	if uninspected(r.Channel) {
		return "uninspected " + strings.ToUpper(r.Channel) + " to " + place
	}
	if r.Port == usualPort(r.Scheme) {
		place = r.Host
	}
	verb, path := r.Method, r.Path
	if r.Channel == ChannelWebSocket {
		verb = "a WebSocket to"
	}
	if len(path) > 200 {
		path = strings.ToValidUTF8(path[:200], "") + "…"
	}
	return verb + " " + r.Scheme + "://" + place + path
}

// Line is String with the whole path and the query.
func (r Request) Line() string {
	target := r.Path
	if r.Query != "" {
		target += "?" + r.Query
	}
	r.Path = ""
	return r.String() + target
}
