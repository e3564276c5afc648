package gateway

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/workers/gateway/mask"
)

// flow is one request, WebSocket or raw connection, from its decision to its end.
type flow struct {
	session *Session
	id      string
	started time.Time
	// ctx ends when the flow is cut, or the client or the session has gone.
	ctx    context.Context
	cancel context.CancelFunc

	// These are fixed once the flow is open, and Apply reads them.
	request policy.Request
	// header has placeholders, never their values. It is nil for a raw connection.
	header http.Header
	// head and length are the sizes of what it will send; length is -1 if unknown.
	head, length int64
	secrets      []Secret
	// marks are those that its rules earn, and earned those that the task lacked.
	marks, earned []string
	holding
	// sign is how a flow that speaks HTTP signs the headers that it is about to send.
	sign func(Secret, http.Header) *policy.Decision

	// decidedBy is the rules of its latest decision.
	decidedBy         atomic.Pointer[Rules]
	decoy             string
	hidden            mask.Values
	call              *modelCall
	bytesOut, bytesIn atomic.Int64
	released          atomic.Bool

	mu sync.Mutex
	// cutBy is why the flow was cut, if it was.
	cutBy *policy.Decision
	// sockets carry this flow alone.
	sockets []*socket
	// shared is an HTTP/2 connection, for as long as the flow may write to it.
	shared *socket
}

func (s *Session) newFlow(ctx context.Context, request policy.Request) *flow {
	f := &flow{session: s, id: ids.New("egr"), started: time.Now(), request: request}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

func (f *flow) raw() bool {
	return f.request.Channel == policy.ChannelTCP || f.request.Channel == policy.ChannelTLS
}

// durable is false only for a plain GET or HEAD.
func (f *flow) durable() bool {
	method := f.request.Method
	plain := f.request.Channel == policy.ChannelHTTP && (method == http.MethodGet || method == http.MethodHead)
	return !plain || f.length != 0 || f.decoy != "" || f.passed != nil
}

func (f *flow) event(decision *policy.Decision) Event {
	event := Event{Type: EventRequest, ID: f.id, Request: f.request, Decision: *decision, Decoy: f.decoy}
	event.Approval, event.Released = f.approvalID, f.passed != nil && f.passes(decision)
	if f.raw() {
		event.Type = EventConnect
	}
	if rules := f.decidedBy.Load(); rules != nil {
		event.Layers = rules.layers()
	}
	var used []string
	for _, secret := range f.secrets {
		used = append(used, secret.Name)
	}
	event.Secret = strings.Join(used, ",")
	return event.bound()
}

// refuse records a denial, and holds up a sandbox that earns them too fast. The
// wait keeps the request's slot, even if the client leaves.
func (f *flow) refuse(decision *policy.Decision) {
	f.release()
	f.report("not sent")
	s := f.session
	_ = s.record(f.event(decision), f.durable()) // it is denied either way
	_ = s.refusals.Wait(s.ctx)
}

// overflow records a refusal that has no slot to wait in, or else counts it.
func (s *Session) overflow(request policy.Request, what string) *policy.Decision {
	denial := deny(CodeGatewayLimit, "the sandbox has too many %s open at once", what)
	record := func(itself int64) {
		f := flow{id: ids.New("egr"), request: request}
		event := f.event(denial)
		event.Unrecorded = s.unrecorded.Swap(0) - itself
		_ = s.record(event, false)
	}
	if s.refusals.Allow() {
		record(0)
	} else {
		s.unrecorded.Add(1)
		s.recordLatest.Store(new(func() { record(1) }))
	}
	return denial
}

// release gives back the flow's connection in the budget, and hides it from Apply.
func (f *flow) release() {
	s := f.session
	s.mu.Lock()
	_, open := s.flows[f]
	delete(s.flows, f)
	s.mu.Unlock()
	if open {
		f.free()
	}
}

func (f *flow) free() {
	if !f.released.Swap(true) {
		f.session.account.end()
	}
}

// finish ends a flow that was allowed.
func (f *flow) finish(status int, err error) {
	f.cancel()
	f.release()
	result := Event{
		Type: EventResult, ID: f.id, Status: status, BytesOut: f.head + f.bytesOut.Load(), BytesIn: f.bytesIn.Load(),
		DurationMS: float64(time.Since(f.started).Microseconds()) / 1000,
	}
	if err != nil {
		result.Error = f.describe(err)
	}
	_ = f.session.record(result, false)
	if status != 0 {
		f.report(strconv.Itoa(status))
	} else if err == nil {
		f.report("closed")
	}
}

func (f *flow) describe(err error) string {
	if cut := f.cutDecision(); cut != nil {
		return "cut: " + cut.Reason
	} else if f.session.ctx.Err() != nil {
		return "the session's network was closed"
	}
	text := f.hidden.String(addrguard.WithoutAddresses(err).Error())
	return strings.ToValidUTF8(text[:min(len(text), recordedValue)], "")
}
