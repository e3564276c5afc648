package workers

import (
	"context"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// longestPoll bounds one wait on the server, so that a link that has died shows.
const longestPoll = 10 * time.Second

// ask goes by the data lane, since a body must not stand in a kill's way.
func (e *egress) ask(ctx context.Context, path string, request any) (ruling wire.Ruling, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestPoll+serverTimeout)
	defer cancel()
	err = e.session.worker.lanes[tunnel.Data].call(ctx, path, request, &ruling)
	return ruling, err
}

// hold returns once people have decided, or wait is over. If the reply that released
// an approval is lost, the next call finds it used, and so nothing is sent.
func (e *egress) hold(ctx context.Context, held judged.Held, wait time.Duration) (wire.Ruling, error) {
	s, deadline := e.session, time.Now().Add(wait)
	defer s.use()()
	brief := held
	brief.Body, brief.Decoded = nil, nil
	ruling, err := e.ask(ctx, "/hold", judged.HoldCall{Ref: s.ref, Held: brief})
	if err == nil && ruling.State == "" {
		// The approver is shown what came just before.
		s.trace.Drain()
		_ = s.journal.ship(wire.Report{})
		ruling, err = e.ask(ctx, "/hold", judged.HoldCall{Ref: s.ref, Held: held, Open: true})
	}
	for err == nil && ruling.State == wire.RulingPending && time.Now().Before(deadline) {
		call := wire.AwaitCall{Ref: s.ref, ApprovalID: ruling.ApprovalID, Wait: min(time.Until(deadline), longestPoll)}
		if next, failed := e.ask(ctx, "/await", call); failed == nil {
			ruling = next
		} else if err = ctx.Err(); err == nil {
			time.Sleep(rulesRetry) // the server may be restarting
		}
	}
	return ruling, err
}

func (e *egress) released(approvalID, result string) {
	go func() {
		_, _ = e.ask(context.Background(), "/released", wire.ReleaseResult{Ref: e.session.ref, ApprovalID: approvalID, Result: result})
	}()
}
