package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

const (
	// ownHost is answered by the gateway itself.
	ownHost = "bulkhead.internal"
	// These two headers speak to the gateway, and never leave.
	reasonHeader, waitHeader = "Bulkhead-Reason", "Bulkhead-Wait"

	maxWords     = 4 << 10
	shownDecoded = 64 << 10
)

// perAttempt are the headers that clients make afresh for each try. A held request
// loses them, so that a retry is identical and nothing leaves that was not approved.
var perAttempt = strings.Fields(`Amz-Sdk-Invocation-Id Amz-Sdk-Request B3 Baggage Expect Grpc-Timeout Sentry-Trace Traceparent Tracestate
	X-Amzn-Trace-Id X-Correlation-Id X-Request-Id X-Stainless-Retry-Count`)

func (x *exchange) takeInstructions() *policy.Decision {
	wait := x.header.Get(waitHeader)
	x.words, x.settle = strings.ToValidUTF8(text.Clip(x.header.Get(reasonHeader), maxWords), ""), x.settleRequest
	x.header.Del(reasonHeader)
	x.header.Del(waitHeader)
	if wait == "" {
		return nil
	}
	seconds, err := strconv.ParseUint(wait, 10, 16)
	if err != nil {
		return deny(CodeMalformedRequest, "%s must be a whole number of seconds, up to 65535", waitHeader)
	}
	x.wait = new(time.Duration(seconds) * time.Second)
	return nil
}

// readWhole reads what is left of the body into memory, from where it is later sent.
func (x *exchange) readWhole(most int64) *policy.Decision {
	tooLarge := deny(CodeTooLargeToHold, "a person must see all of this request, and its body is over %d bytes", most)
	if x.length > most {
		return tooLarge
	}
	size := x.length
	if size < 0 {
		size = most + 1
	}
	if !x.session.heldBodies.TryAcquire(size) {
		return deny(CodeGatewayLimit, "the sandbox has too many bytes held for approval")
	}
	ctx, cancel := context.WithTimeout(x.ctx, bodyTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = x.client.Close() })
	rest, err := io.ReadAll(io.LimitReader(x.client, size+1-int64(len(x.body.raw))))
	stop()
	x.body.raw = append(x.body.raw, rest...)
	x.length = int64(len(x.body.raw))
	x.body.waiting = min(x.length, size)
	x.session.heldBodies.Release(size - x.body.waiting)
	if err != nil {
		return deny(policy.CodeUnreadableBody, "the body did not arrive whole: %v", addrguard.WithoutAddresses(err))
	} else if x.length > most {
		return tooLarge
	}
	return nil
}

func (x *exchange) settleRequest(held *judged.Held) *policy.Decision {
	if denial := x.readWhole(wire.MaxHeldBody); denial != nil {
		return denial
	}
	for _, name := range perAttempt {
		delete(x.header, name)
	}
	x.dropSignature()
	held.Body = x.body.raw
	if encoding := strings.ToLower(strings.Join(x.header["Content-Encoding"], ",")); encoding != "" {
		decoded, err := decode(encoding, held.Body, policy.MaxBody)
		// A gzip header's optional fields would leave unseen, so such a body is not shown as if it were text.
		if err == nil && (!strings.HasSuffix(encoding, "gzip") || len(held.Body) < 4 || held.Body[3] == 0) {
			held.Decoded = decoded[:min(len(decoded), shownDecoded+1)]
		}
		if denial := x.findDecoy(x.decidedBy.Load().Decoys, nil, decoded); denial != nil {
			return denial
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x.header)) {
		value := strings.Join(x.header[name], ", ")
		if i := slices.IndexFunc(x.secrets, func(secret Secret) bool { return secret.slot() == name }); i >= 0 {
			value = "(the secret " + x.secrets[i].Name + ")"
		} else if _, visible := x.request.Headers[strings.ToLower(name)]; !visible {
			value = "(a credential of the sandbox's own, " + strconv.Itoa(len(value)) + " bytes)"
		}
		held.Headers = append(held.Headers, [2]string{name, value})
	}
	return x.findDecoy(x.decidedBy.Load().Decoys, nil, held.Body)
}

// ask puts the body to people as a question, and answers with what they say.
func (x *exchange) ask() *policy.Decision {
	if x.request.Method != http.MethodPost || x.request.Path != "/ask" {
		return deny(CodeMalformedRequest, "%s takes only POST /ask, with a question as its body", ownHost)
	} else if !x.session.holds.TryAcquire(1) {
		return deny(CodeGatewayLimit, "the sandbox has too many requests held already")
	}
	defer x.session.holds.Release(1)
	denial := x.readWhole(maxWords)
	question := strings.TrimSpace(strings.ToValidUTF8(string(x.body.raw), "\ufffd"))
	if denial != nil || question == "" {
		return cmp.Or(denial, deny(CodeMalformedRequest, "the question is empty"))
	}
	ruling, err := x.submit(judged.Held{Holds: []policy.Hold{policy.Question}, Words: question})
	status := map[string]int{wire.RulingAnswered: http.StatusOK, wire.RulingPending: http.StatusAccepted}[ruling.State]
	if x.approvalID = ruling.ApprovalID; err != nil {
		return deny(CodeApprovalUnavailable, "the question could not be asked; try again")
	} else if status == 0 {
		return deny("approval_"+ruling.State, "%s", ruling.Message)
	}
	body, _ := json.Marshal(map[string]string{"approval_id": ruling.ApprovalID, "state": ruling.State, "answer": ruling.Message})
	respond(x.client, status, http.Header{"Content-Type": {"application/json"}}, append(body, '\n'))
	return nil
}
