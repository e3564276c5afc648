package gateway

import (
	"context"
	"net/http"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// decide is all that depends on the rules alone. It changes nothing, so Apply can
// repeat it. It returns the secrets whose placeholders the request holds.
func (f *flow) decide(rules *Rules, request policy.Request) (decision *policy.Decision, secrets []Secret) {
	if f.passed != nil && slices.Contains(rules.Withdrawn, f.approvalID) {
		return deny(CodeApprovalVoid, "the grant %s has ended", f.approvalID), nil
	}
	decision = deny(CodeGatewayError, "%v", errPanic)
	_ = f.session.contain(func() error {
		if request.Body != nil {
			f.session.parsing.Lock()
			defer f.session.parsing.Unlock()
		}
		decided := policy.Decide(rules.Stack, request)
		if decided.Askable && (f.words != "" || f.exception || len(rules.Exceptions) > 0 && slices.Contains(rules.Exceptions, request.Line())) {
			decided = decided.Asked(rules.Stack)
		}
		var denial *policy.Decision
		secrets, denial = checkSecrets(rules, request, f.header)
		if decision = &decided; denial != nil && decided.Effect != policy.Deny {
			decision = denial
		}
		return nil
	})
	return decision, secrets
}

// admit takes a flow through every step before it may leave, and returns the
// headers to send or the denial. prepare runs before each try at a decision.
func (f *flow) admit(prepare func(*Rules) *policy.Decision) (http.Header, *policy.Decision) {
	decision := f.open(prepare)
	if decision.Effect == policy.Gate {
		decision = f.hold(decision, prepare)
	}
	if !f.passes(decision) {
		return nil, decision
	}
	header, denial := f.fillSecrets()
	if denial == nil {
		denial = f.mark()
	}
	if denial == nil {
		denial = f.beginCall()
	}
	if cut := f.cutDecision(); cut != nil {
		denial = cut
	}
	if denial == nil && f.session.record(f.event(decision), f.durable()) != nil {
		denial = deny(CodeRecordFailed, "the request could not be recorded, so it was not sent")
	}
	if denial != nil {
		f.session.account.refund(f.head)
		f.charge(wire.Tokens{})
	}
	return header, denial
}

// open decides the flow and, if it is allowed, puts it where Apply will find it.
// If the rules change in between, it decides again.
func (f *flow) open(prepare func(*Rules) *policy.Decision) *policy.Decision {
	s := f.session
	for {
		rules := s.rules.Load()
		f.request.Task = rules.Task
		f.decidedBy.Store(rules)
		if denial := prepare(rules); denial != nil {
			return denial
		}
		var decision *policy.Decision
		if decision, f.secrets = f.decide(rules, f.request); !f.passes(decision) {
			return decision
		}
		f.marks, f.earned = decision.Marks, without(decision.Marks, rules.Task.Marks)
		s.mu.Lock()
		current := s.rules.Load() == rules
		if current {
			if denial := s.account.begin(f.head, max(f.length, 0)); denial != nil {
				decision = denial
			} else {
				s.flows[f] = struct{}{}
			}
		}
		s.mu.Unlock()
		if current {
			return decision
		}
	}
}

// mark goes by this session's own calls, not by the task's marks: those show a
// mark while another request is still making it known to the other sessions.
func (f *flow) mark() *policy.Decision {
	s := f.session
	s.mu.Lock()
	marks := without(f.marks, s.settled)
	s.mu.Unlock()
	if len(marks) == 0 {
		return nil
	}
	if s.call(f.ctx, "mark the task", func(ctx context.Context) error { return s.config.Mark(ctx, marks) }) != nil {
		return deny(CodeMarkFailed, "the marks %q could not be put on the task, so the request was not sent", marks)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled = append(s.settled, without(marks, s.settled)...)
	return nil
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool { return slices.Contains(some, item) })
}
