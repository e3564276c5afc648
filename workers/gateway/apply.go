package gateway

import (
	"maps"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// cutGrace is how long a stream has to stop writing before the HTTP/2 connection
// that it shares with others is reset.
const cutGrace = 100 * time.Millisecond

// Apply returns when the rules are enforced: all that is open has been decided
// again, and what they do not allow is cut and recorded. It keeps the rules'
// slices, which must not be changed afterwards.
func (s *Session) Apply(rules Rules) {
	if !s.enter() {
		return
	}
	defer s.work.Done()
	s.applying.Lock()
	defer s.applying.Unlock()

	s.mu.Lock()
	s.rules.Store(&rules)
	s.account.limit(rules.Stack.Budgets(), rules.SpentElsewhere)
	open := slices.Collect(maps.Keys(s.flows))
	s.mu.Unlock()

	var cut []*flow
	for _, f := range open {
		if denial := f.reconsider(&rules); denial != nil && f.cut(denial) {
			f.decidedBy.Store(&rules)
			cut = append(cut, f)
		}
	}
	slices.SortFunc(open, func(a, b *flow) int { return b.started.Compare(a.started) })
	for _, f := range open {
		if denial := s.account.crowded(); denial != nil && f.cut(denial) {
			cut = append(cut, f)
		}
	}
	deadline := time.Now().Add(cutGrace)
	for _, f := range open {
		if f.cutDecision() != nil {
			f.silence(deadline)
		}
	}
	for _, f := range cut {
		f.recordCut()
	}
}

// reconsider returns why an open flow may not go on, if it may not.
func (f *flow) reconsider(rules *Rules) *policy.Decision {
	request := f.request
	request.Task = rules.Task
	request.Task.Marks = without(rules.Task.Marks, f.earned)
	decision, secrets := f.decide(rules, request)
	if !f.passes(decision) {
		return decision
	}
	for _, used := range f.secrets {
		if !slices.ContainsFunc(secrets, func(secret Secret) bool { return secret.Name == used.Name }) {
			return deny(CodeSecretRevoked, "the secret %s is no longer this session's", used.Name)
		}
	}
	if marks := without(without(decision.Marks, f.marks), rules.Task.Marks); len(marks) > 0 {
		return deny(CodeMarkFailed, "the request now earns the marks %q; send it again", marks)
	}
	return nil
}

// cut stops the flow, and reports whether it was still going.
func (f *flow) cut(why *policy.Decision) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released.Load() {
		return false
	}
	f.cutBy = why
	f.resetLocked()
	f.free()
	return true
}

func (f *flow) resetLocked() {
	f.cancel()
	for _, socket := range f.sockets {
		socket.reset()
	}
}

func (f *flow) cutDecision() *policy.Decision {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cutBy
}

func (f *flow) recordCut() {
	event := f.event(f.cutDecision())
	event.Type = EventCut
	_ = f.session.record(event, true) // a cut never depends on its record
}

// own makes a cut reset the socket, at once if the flow has ended already.
func (f *flow) own(socket *socket) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sockets = append(f.sockets, socket); f.ctx.Err() != nil {
		socket.reset()
	}
}

// silence returns when a cancelled flow can write no more to a shared connection.
func (f *flow) silence(deadline time.Time) {
	for {
		f.mu.Lock()
		shared := f.shared
		f.mu.Unlock()
		if shared == nil {
			return
		} else if time.Now().After(deadline) {
			shared.reset()
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}
