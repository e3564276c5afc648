package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
)

const (
	pushResult = "application/x-git-receive-pack-result"
	// maxDrained is how much of a refused push is read, since git hears no answer until it has sent it all.
	maxDrained = 2 << 30
)

// readPush reads only the list of refs. The pack that follows is streamed.
func (x *exchange) readPush() *policy.Body {
	if encoding := x.header.Get("Content-Encoding"); encoding != "" {
		return &policy.Body{Error: "it has a Content-Encoding, which git does not give a push"}
	}
	var head bytes.Buffer
	push, err := policy.ReadPush(io.TeeReader(x.client, &head))
	if x.body.raw = head.Bytes(); err != nil {
		return &policy.Body{Error: err.Error()}
	}
	return &policy.Body{Push: push}
}

// refusePush answers git in its own protocol, in which it prints a reason beside each ref. It reports whether the client was git.
func (x *exchange) refusePush(p problem) bool {
	const memory = 4 * policy.MaxPushHead // the refs, and a report on each
	if x.request.Method != http.MethodPost || x.sent.Get("Accept") != pushResult || !x.session.bodies.TryAcquire(memory) {
		return false
	}
	defer x.session.bodies.Release(memory)
	ctx, cancel := context.WithTimeout(x.session.ctx, bodyTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { x.client.Interrupt(); _ = x.client.Close() })()
	body := io.MultiReader(bytes.NewReader(x.body.raw), x.client)
	push, _ := policy.ReadPush(body) // whatever is wrong with it is in the reason, if it matters
	_, _ = io.CopyN(io.Discard, body, maxDrained)

	reason := text.Visible(text.Clip(p.String(), 900))
	answer := policy.Packet("\x03" + reason + "\n")
	if len(push.Updates) > 0 {
		answer = pushReport(push, reason)
	}
	respond(x.client, http.StatusOK, http.Header{"Content-Type": {pushResult}, "Cache-Control": {"no-store"}, "Bulkhead-Code": {p.Code}}, []byte(answer+"0000"))
	return true
}

func pushReport(push *policy.Push, reason string) string {
	lines := []string{policy.Packet("unpack ok\n")}
	for _, update := range push.Updates {
		lines = append(lines, policy.Packet("ng "+update.Ref+" "+reason+"\n"))
	}
	if slices.Contains(push.Capabilities, "side-band-64k") {
		lines = append(lines, "0000")
		for i, line := range lines {
			lines[i] = policy.Packet("\x01" + line)
		}
	}
	return strings.Join(lines, "")
}
