package gateway

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Spent is how much of a task's budgets is used.
type Spent = wire.Spent

// task is what a task's sessions on this gateway share.
type task struct {
	mu       sync.Mutex
	accounts map[*account]struct{}
	// total includes the departed sessions, whose share would otherwise be free to
	// spend again until the next Apply.
	total    Spent
	departed map[string]Spent
	open     int64
	// reserved is the tokens that calls in flight are likely to use.
	reserved int64
	// paces has a limiter for each bandwidth that some session is held to.
	paces map[int64]*rate.Limiter
}

// account is one session's part of a task, and is guarded by the task's lock.
type account struct {
	*task
	sessionID        string
	budgets          policy.Budgets
	spent, elsewhere Spent
}

func newTask() *task { return &task{accounts: map[*account]struct{}{}, departed: map[string]Spent{}} }

func (t *task) join(sessionID string, spent Spent) *account {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := &account{task: t, sessionID: sessionID, spent: spent}
	t.accounts[a] = struct{}{}
	t.total = t.total.Minus(t.departed[sessionID]).Plus(spent)
	delete(t.departed, sessionID)
	return a
}

func (a *account) leave() (last bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.accounts, a)
	a.departed[a.sessionID] = a.spent
	return len(a.accounts) == 0
}

func (a *account) own() Spent {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.spent
}

func (a *account) limit(budgets policy.Budgets, elsewhere Spent) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, spent := range a.departed {
		elsewhere = elsewhere.Minus(spent)
	}
	a.budgets, a.elsewhere = budgets, elsewhere
	paces := map[int64]*rate.Limiter{}
	for other := range a.accounts {
		if speed := other.budgets.BytesPerSecond; speed > 0 {
			paces[speed] = cmp.Or(a.paces[speed], rate.NewLimiter(rate.Limit(speed), int(speed/4+1)))
		}
	}
	a.paces = paces
}

// begin spends a request and its head, and holds a connection until end. A body
// that is known to be too large is refused here, while that can still be said.
func (a *account) begin(head, body int64) *policy.Decision {
	a.mu.Lock()
	defer a.mu.Unlock()
	if most := a.budgets.Requests; most > 0 && a.total.Plus(a.elsewhere).Requests >= most {
		return deny(CodeBudgetExhausted, "the task has used its budget of %d requests", most)
	}
	if denial := cmp.Or(a.crowdedLocked(1), a.overLocked(head+body)); denial != nil {
		return denial
	}
	a.open++
	a.addLocked(Spent{Requests: 1, BytesOut: head})
	return nil
}

func (a *account) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
}

// refund undoes begin's spending, for a request that never left.
func (a *account) refund(head int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addLocked(Spent{Requests: -1, BytesOut: -head})
}

// reserve lets a call begin while any of the budget is left, so a task can pass it by one call.
func (a *account) reserve(tokens int64) *policy.Decision {
	a.mu.Lock()
	defer a.mu.Unlock()
	spent := a.total.Plus(a.elsewhere)
	if most, used := a.budgets.Tokens, spent.TokensIn+spent.TokensOut; most > 0 && used >= most {
		return deny(CodeBudgetExhausted, "the task has used its budget of %d tokens", most)
	} else if most > 0 && used+a.reserved >= most {
		return deny(CodeGatewayLimit, "the calls in flight may use the rest of the task's budget of %d tokens; try again when they end", most)
	}
	a.reserved += tokens
	return nil
}

func (a *account) boundsTokens() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.budgets.Tokens > 0
}

func (a *account) charge(reserved int64, used Spent) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reserved -= reserved
	a.addLocked(used)
}

// crowded refuses if more connections are open than a narrowed budget allows.
func (a *account) crowded() *policy.Decision {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.crowdedLocked(0)
}

func (a *account) send(size int64) *policy.Decision {
	a.mu.Lock()
	defer a.mu.Unlock()
	denial := a.overLocked(size)
	if denial == nil {
		a.addLocked(Spent{BytesOut: size})
	}
	return denial
}

func (a *account) addLocked(more Spent) { a.spent, a.total = a.spent.Plus(more), a.total.Plus(more) }

func (a *account) crowdedLocked(more int64) *policy.Decision {
	if most := a.budgets.Connections; most > 0 && a.open+more > most {
		return deny(CodeTooManyConnections, "the task may have only %d requests and connections open at once", most)
	}
	return nil
}

func (a *account) overLocked(size int64) *policy.Decision {
	if most := a.budgets.BytesOut; most > 0 && size > most-a.total.Plus(a.elsewhere).BytesOut {
		return deny(CodeBudgetExhausted, "this would exceed the task's budget of %d bytes out", most)
	}
	return nil
}

// portion shortens a buffer to what the bandwidth lets through in a moment.
func (a *account) portion(p []byte) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if speed := a.budgets.BytesPerSecond; speed > 0 {
		return p[:min(int64(len(p)), speed/4+1)]
	}
	return p
}

// pace waits until the bytes may pass. They count against every wider limit in the
// task too, or narrower sessions would add to its bandwidth.
func (a *account) pace(ctx context.Context, size int) error {
	a.mu.Lock()
	own, paces := a.budgets.BytesPerSecond, a.paces
	a.mu.Unlock()
	for speed, limiter := range paces {
		for left := size; own > 0 && speed >= own && left > 0; left -= limiter.Burst() {
			if err := limiter.WaitN(ctx, min(left, limiter.Burst())); err != nil {
				return err
			}
		}
	}
	return nil
}
