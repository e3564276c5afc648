package policy

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
)

// Reading is the ways in which rules will look at a body.
type Reading uint8

// AsPrompt comes only with AsCall.
const (
	AsJSON Reading = 1 << iota
	AsPush
	AsCall
	AsPrompt
)

// ReadingOf is zero if Decide would not look at the request's body.
func ReadingOf(stack Stack, request Request) (reading Reading) {
	s, refused := examine(request)
	if refused != nil || s.Channel != ChannelHTTP {
		return 0
	}
	for _, layer := range stack {
		if layer.Policy == nil {
			continue
		}
		for _, r := range layer.Policy.index.candidates(s.Host, s.path) {
			loose := r.Effect != Allow || len(r.Marks) > 0 || r.Model != nil
			if r.readsBody() && r.missesTarget(s, loose, layer.limits()) == "" {
				if miss, _ := r.missesQuery(s, loose); miss == "" {
					reading |= r.reading(s)
				}
			}
		}
	}
	return reading
}

// Limit is the most that a body can be, after any decompression.
func (r Reading) Limit() int64 {
	if r&AsCall != 0 {
		return MaxCall
	}
	return MaxBody
}

// Read returns what rules see of a request's body, which is nil if they do not look.
func (r Reading) Read(request Request, decoded []byte) *Body {
	contentType, body := request.Headers["content-type"], &Body{}
	var err error
	switch {
	case r == 0:
		return nil
	case r&AsPush != 0:
		body.Push, err = ReadPush(bytes.NewReader(decoded))
	case r&AsJSON != 0:
		body = ReadBody(contentType, decoded)
	}
	if r&AsCall != 0 && err == nil && body.Error == "" {
		body.Call, err = readCall(request, decoded, r&AsPrompt != 0)
	}
	if err != nil {
		return &Body{Error: err.Error()}
	}
	return body
}

func (r *Rule) readsMCP() bool { return r.MCP != nil || r.condition != nil && r.condition.mcp }
func (r *Rule) readsGraphQL() bool {
	return r.GraphQL != nil || r.condition != nil && r.condition.graphQL
}
func (r *Rule) readsJSON() bool {
	return r.readsMCP() || r.readsGraphQL() || r.condition != nil && r.condition.json
}

// readsBody reports whether the rule reads that of any request.
func (r *Rule) readsBody() bool { return r.any() || r.readsJSON() }

func (r *Rule) reading(s *subject) (reading Reading) {
	if r.Git != nil {
		reading = s.route().reading
	} else if r.Model != nil && s.callFormat() != "" {
		reading = map[bool]Reading{false: AsCall, true: AsCall | AsPrompt}[r.Model.RecordText]
	}
	if r.readsJSON() {
		reading |= AsJSON
	}
	return reading
}

// readFor returns why the rule cannot read the body, if it cannot.
func (s *subject) readFor(r *Rule) (err error) {
	reading := r.reading(s)
	if reading&AsJSON != 0 {
		err = s.readBody()
	}
	if reading&AsPush != 0 && (s.Body == nil || s.Body.Push == nil) || reading&AsCall != 0 && s.call() == nil {
		err = cmp.Or(s.Body.fault(), errNotRead)
	}
	if r.readsMCP() {
		err = cmp.Or(err, s.readMessages())
	}
	if s.wantsFields(r) {
		err = cmp.Or(err, s.readFields())
	}
	return err
}

var errNotRead = errors.New("it was not read")

func (s *subject) wantsFields(r *Rule) bool {
	return r.readsGraphQL() || r.Git != nil && s.route().graphQL
}

// messagesFor returns the parts of a body that must each pass by itself: a blank one, unless a rule reads them and they can be read.
func (s *subject) messagesFor(lists ...[]*Rule) []message {
	for _, r := range slices.Concat(lists...) {
		switch {
		case s.Channel != ChannelHTTP:
		case r.readsMCP() && s.readMessages() == nil && !s.emptyBody:
			return s.messages
		case s.wantsFields(r) && s.readFields() == nil:
			return s.fields
		case r.Git != nil && len(s.updates()) > 0:
			return s.updates()
		}
	}
	return make([]message, 1)
}

// calls names what a body that a rule has read would do, for the people who approve it.
func (s *subject) calls() (names []string) {
	for _, m := range slices.Concat(s.messages, s.fields, s.updates(), make([]message, 1)) {
		if m.field != nil {
			names = append(names, m.field.operation+" "+m.field.name)
		} else if name := cmp.Or(m.tool, m.method); name != "" {
			names = append(names, name)
		}
		if w := s.writeIn(&m); w.actions != nil && (m.update != nil || s.route().reading != AsPush) {
			names = append(names, w.String())
		}
	}
	if call := s.call(); call != nil {
		names = append(names, call.String())
	}
	return sortedSet(names)
}
