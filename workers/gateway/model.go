package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/inference"
)

// For a call that the provider has not counted. Three bytes a token errs on the high side for most text.
const bytesPerToken, usualReply, storedConversation = 3, 4096, 100_000

// modelCall is a flow's account of the call that it carries.
type modelCall struct {
	*policy.Call
	// reserved is held of the task's budget until the call is charged.
	reserved int64
	charged  wire.Tokens
	reader   *inference.Reader
	whole    bool
}

func (c *modelCall) likely() wire.Tokens {
	if c.Free {
		return wire.Tokens{}
	}
	return wire.Tokens{In: c.TextBytes/bytesPerToken + 1, Out: cmp.Or(c.MaxTokens, usualReply) * max(c.Replies, 1)}
}

// beginCall holds back the tokens that a call is likely to use, and records its prompt.
func (f *flow) beginCall() *policy.Decision {
	if f.request.Body == nil || f.request.Body.Call == nil {
		return nil
	}
	call := &modelCall{Call: f.request.Body.Call}
	call.reserved = call.likely().In + call.likely().Out
	if denial := f.session.account.reserve(call.reserved); denial != nil {
		return denial
	}
	f.call = call
	if f.recordCall(EventPrompt, judged.ModelCall{Format: call.Format, Model: call.Model, Transcript: *cmp.Or(call.Prompt, &policy.Transcript{})}) != nil {
		return deny(CodeRecordFailed, "the prompt could not be recorded, so it was not sent")
	}
	return nil
}

func (f *flow) recordCall(kind string, seen judged.ModelCall) error {
	return f.session.record(Event{Type: kind, ID: f.id, Request: policy.Request{Host: f.request.Host}, Call: &seen}, false)
}

// charge replaces what was reserved or charged before.
func (f *flow) charge(tokens wire.Tokens) {
	if c := f.call; c != nil {
		tokens.In, tokens.Out = max(tokens.In, c.charged.In), max(tokens.Out, c.charged.Out)
		f.session.account.charge(c.reserved, Spent{TokensIn: tokens.In - c.charged.In, TokensOut: tokens.Out - c.charged.Out})
		c.reserved, c.charged = 0, tokens
	}
}

// followCall reads each piece of a reply before the client gets it, so that a call is charged before the next can begin.
func (x *exchange) followCall(response *http.Response, body io.Reader) io.Reader {
	c := x.call
	if encoding := response.Header.Get("Content-Encoding"); c == nil || response.StatusCode/100 != 2 {
		return body
	} else if encoding != "" && encoding != "identity" {
		return readerFunc(func([]byte) (int, error) {
			return 0, fmt.Errorf("the model's reply is in the encoding %.20q, which was not asked for", encoding)
		})
	}
	streamed := strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
	c.reader = inference.NewReader(c.Format, streamed, c.Prompt != nil, x.session.calls.TryAcquire)
	return readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		fault := c.reader.Feed(p[:n])
		if c.whole = err == io.EOF && fault == nil; c.whole {
			// All of it has been sent but this, so it is too late to refuse. Its tokens are then estimated.
			c.whole = c.reader.End() == nil
		}
		if tokens, final := c.reader.Tokens(); final && !c.Free {
			x.charge(tokens)
		}
		if fault == nil {
			return n, err
		} else if fault = fmt.Errorf("the model's reply is malformed: %w", fault); !streamed {
			return 0, fault
		}
		notice, _ := json.Marshal(map[string]any{"type": "error", "error": map[string]string{"type": "api_error", "message": "Cut by the Bulkhead gateway: " + fault.Error()}})
		return copy(p, fmt.Sprintf("\n\nevent: error\ndata: %s\n\n", notice)), fault
	})
}

// endCall charges a call and records its reply. One that was broken off is charged all that it may have cost.
func (x *exchange) endCall(sent bool, status int, err error) {
	c := x.call
	if c == nil {
		return
	}
	reply, final := judged.ModelCall{Format: c.Format}, false
	if c.reader != nil {
		x.session.calls.Release(c.reader.Taken())
		reply = c.reader.Reply()
		_, final = c.reader.Tokens()
	}
	switch failed := status >= http.StatusMultipleChoices; {
	case failed || !sent || c.Free:
		if reply.Tokens = (wire.Tokens{}); failed {
			err = errors.New("the provider answered " + fmt.Sprint(status))
		}
	case !final:
		unseen := map[bool]int64{true: storedConversation}[c.Continued]
		reply.Estimated, reply.Tokens.In = true, cmp.Or(reply.Tokens.In, c.likely().In+unseen)
		if c.reader != nil {
			reply.Tokens.Out = max(reply.Tokens.Out, c.reader.Produced()/bytesPerToken+1)
		}
		// A model's reasoning need not show in its reply, and the caller can ask for no count.
		if !c.whole || x.session.account.boundsTokens() {
			reply.Tokens.Out = max(reply.Tokens.Out, c.likely().Out)
		}
	}
	// Clients hang up at the last event, without waiting for the stream's end.
	if reply.Model = cmp.Or(reply.Model, c.Model); err != nil && !final {
		reply.Error = cmp.Or(reply.Error, x.describe(err))
	}
	x.charge(reply.Tokens)
	_ = x.recordCall(EventReply, reply) // it has been delivered either way
}
