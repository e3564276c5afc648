package e2b

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
)

// envd's calls are in the Connect protocol, always with its JSON codec.
const (
	streamType = "application/connect+json"
	endFlag    = 0x02
	frameHead  = 5
)

func isRPC(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/process.") || strings.HasPrefix(r.URL.Path, "/filesystem.")
}

func unary[Request any](d *Door, method string, serve func(call, Request) (any, error)) {
	d.inside("POST /"+method, func(c call) error { return answer(c, http.StatusOK, serve) })
}

// feed is a stream's messages. Its next returns nil and io.EOF after the last.
type feed struct {
	first, keepalive any
	next             func() (any, error)
	close            func()
}

// errDeadline is how a command that has timed out ends its stream.
var errDeadline = errors.New("the command ran past its timeout, and was killed")

func streaming[Request any](d *Door, method string, open func(call, Request) (*feed, error)) {
	d.inside("POST /"+method, func(c call) error {
		var request Request
		var messages *feed
		err := c.readFrame(&request)
		if err == nil {
			messages, err = open(c, request)
		}
		c.w.Header().Set("Content-Type", streamType)
		c.w.Header().Set("X-Accel-Buffering", "no")
		if err == nil {
			defer messages.close()
			c.relay(messages)
		} else if refusal := c.Explain(c.ctx, err); gone(refusal) {
			return refusal
		} else {
			// A client finds the cause of any other refusal only in the stream.
			_ = c.writeFrame(endOf(c.Refuse(c.ctx, refusal)))
		}
		return nil
	})
}

func (c call) readFrame(into any) error {
	body, err := io.ReadAll(io.LimitReader(door.PromptBody(c.w, c.r), door.MaxJSONBody))
	if err != nil || len(body) < frameHead || body[0] != 0 || int(binary.BigEndian.Uint32(body[1:])) != len(body)-frameHead || !utf8.Valid(body[frameHead:]) {
		return problem.Invalid("body", "must be one uncompressed Connect frame of JSON, under %d bytes", door.MaxJSONBody)
	}
	return decode(bytes.NewReader(body[frameHead:]), into)
}

// end is a stream's last frame.
type end struct {
	Error map[string]string `json:"error,omitempty"`
}

func endOf(p *sdk.Problem) end {
	status, message := envdError(p)
	return end{map[string]string{"code": rpcCode(status), "message": message}}
}

func (c call) writeFrame(message any) error {
	encoded, err := json.Marshal(message)
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...)
	_, last := message.(end)
	if last {
		frame[0] = endFlag
	}
	out := door.StallWriter{ResponseWriter: c.w}
	if _, failed := out.Write(frame); cmp.Or(err, failed) != nil || last {
		return cmp.Or(err, failed)
	}
	return out.Flush()
}

func (c call) relay(messages *feed) {
	if c.writeFrame(messages.first) != nil {
		return
	}
	_ = door.WithHeartbeats(c.writeFrame, messages.keepalive, func() (_ any, last bool) {
		message, err := messages.next()
		switch {
		case err == nil:
			return message, false
		case err == io.EOF: //nolint:errorlint // a wrapped one is a break
			return end{}, true
		case errors.Is(err, errDeadline):
			return end{map[string]string{"code": "deadline_exceeded", "message": err.Error()}}, true
		default:
			return endOf(c.Explain(c.ctx, err)), true
		}
	})
}
