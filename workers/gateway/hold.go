package gateway

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

// holding is a flow's part in an approval.
type holding struct {
	// words is the agent's reason for asking, and wait how long its client can.
	words string
	wait  *time.Duration
	// exception is set once it is held for want of a rule.
	exception  bool
	approvalID string
	// passed are the gates that have released it.
	passed []policy.Hold
	// settle fixes all that will be sent, and describes it.
	settle func(*judged.Held) *policy.Decision
}

// passes reports whether a decision lets the flow go.
func (f *flow) passes(decision *policy.Decision) bool {
	return decision.Effect == policy.Allow ||
		decision.Effect == policy.Gate && decision.Code == policy.CodeGated && f.passed != nil && policy.SameHolds(decision.Holds, f.passed)
}

func (r *Rules) layers() (names []string) {
	for _, layer := range r.Stack {
		names = append(names, layer.Name)
	}
	return names
}

// hold keeps a gated flow until people have decided, and then decides it again.
func (f *flow) hold(gated *policy.Decision, prepare func(*Rules) *policy.Decision) *policy.Decision {
	s, rules := f.session, f.decidedBy.Load()
	refuse := func(code, format string, args ...any) *policy.Decision {
		refusal := *gated
		refusal.Code, refusal.Reason = code, gated.Reason+"; "+fmt.Sprintf(format, args...)
		return &refusal
	}
	if !s.holds.TryAcquire(1) {
		return refuse(CodeGatewayLimit, "the sandbox has too many requests held already")
	}
	defer s.holds.Release(1)
	f.exception = policy.IsException(gated.Holds)
	held := judged.Held{Layers: rules.layers(), Holds: gated.Holds, Tools: gated.Tools, Request: f.request, Exception: f.exception, Words: f.words}
	held.Request.Body, held.Request.Headers = nil, nil
	if f.settle != nil {
		if denial := f.settle(&held); denial != nil {
			return denial
		}
	}
	ruling, err := f.submit(held)
	switch f.approvalID = ruling.ApprovalID; {
	case err != nil:
		return refuse(CodeApprovalUnavailable, "no approval could be asked for; try again")
	case ruling.State == wire.RulingPending:
		return refuse(CodeApprovalPending, "%s is pending, so send the same request again once it is approved", ruling.ApprovalID)
	case !ruling.Released:
		return refuse("approval_"+ruling.State, "%s", ruling.Message)
	}
	f.passed = gated.Holds
	decision := f.open(func(now *Rules) *policy.Decision {
		if !slices.Equal(now.layers(), held.Layers) {
			return refuse(CodeApprovalVoid, "the policy has changed since it was approved")
		}
		return prepare(now)
	})
	if decision.Code == policy.CodeGated && !f.passes(decision) {
		return refuse(CodeApprovalVoid, "another gate has come to hold it, so send it again")
	}
	return decision
}

func (f *flow) submit(held judged.Held) (ruling wire.Ruling, err error) {
	var longest time.Duration
	for _, hold := range held.Holds {
		longest = max(longest, time.Duration(hold.WaitSeconds)*time.Second)
	}
	held.Digest = digest(held, f.header)
	// Each one costs the server, which all tenants share, a transaction.
	if err := f.session.asks.Wait(f.ctx); err != nil {
		return ruling, err
	}
	err = f.session.contain(func() (err error) {
		ruling, err = f.session.config.Hold(f.ctx, held, *cmp.Or(f.wait, &longest))
		return err
	})
	if err != nil && f.ctx.Err() == nil {
		f.session.log.Warn("ask for an approval", "error", err)
	}
	return ruling, err
}

// digest leaves out only what follows from the body, and a WebSocket's random key.
func digest(held judged.Held, header map[string][]string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q\n", held.Request.Channel, held.Request.Line())
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if name != "Content-Length" && (name != "Sec-Websocket-Key" || held.Request.Channel != policy.ChannelWebSocket) {
			fmt.Fprintf(sum, "%q %q\n", name, header[name])
		}
	}
	fmt.Fprintf(sum, "\n%s", held.Body)
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// report tells the server what came of a released flow. Until it hears, that is unknown.
func (f *flow) report(result string) {
	if f.passed != nil {
		f.session.config.Released(f.approvalID, result)
	}
}
