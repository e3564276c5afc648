package approvals

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Pass is PassIn for a step on the whole tenant.
func (s *Service) Pass(tx *store.Tx, caller *tenants.Caller, step tenants.Step) error {
	return s.PassIn(tx, caller, Subject{Holder: tenants.Holder{IdentityID: caller.ID}}, step)
}

// PassIn lets a step go on if no gate holds it, or by using up its approval along with tx.
// Otherwise tx is given up for one that asks people. It comes before any lock but the tenant's.
func (s *Service) PassIn(tx *store.Tx, caller *tenants.Caller, subject Subject, step tenants.Step) error {
	stack, err := compiled.Stack(step.Layers)
	w := &Wanted{Subject: subject, Kind: step.Kind, Holds: append(policy.HoldsOn(stack, step.Act), step.Holds...), Asker: caller, Action: step.Action, Body: step.Body}
	if err != nil || w.Holds == nil {
		return err
	}
	if w.Exact = hash(step.Action, step.Body, step.Hidden); step.Kind == policy.StepDownload {
		w.Body, w.Readable = nil, step.Body // only the start is at hand
	}
	found, err := s.match(tx, w)
	if err != nil {
		return err
	} else if found != nil {
		if released, err := s.release(tx, found, subject, caller.Actor()); released || err != nil {
			return err
		}
	}
	return store.Instead(func(tx *store.Tx) (refusal, _ error) {
		a, err := s.ask(tx, w)
		if err != nil {
			return nil, err
		}
		held := problem.New(sdk.CodeApprovalRequired, "the gate %q holds this for a person; do it again once %s is approved", a.Gates[0].Rule, a.ID)
		if a.ClosedAt != nil {
			held = problem.New(sdk.CodeApprovalDenied, "%s is %s: %s", a.ID, a.State, cmp.Or(a.Message, "no reason was given"))
		}
		held.ApprovalID, held.ApprovalURL = a.ID, s.urlOf(a)
		return held, nil
	})
}

func (s *Service) ask(tx *store.Tx, w *Wanted) (*approval, error) {
	found, err := s.match(tx, w)
	if err != nil {
		return nil, err
	}
	return s.merge(tx, w, found)
}

// AskIn is Ask within a transaction that has locked the tenant. It returns the approval's ID.
func (s *Service) AskIn(tx *store.Tx, w *Wanted) (string, error) {
	a, err := s.ask(tx, w)
	return cmp.Or(a, &approval{}).ID, err
}

// IsOpen reports whether an approval can still be decided.
func IsOpen(tx *store.Tx, id string) (bool, error) {
	open, err := store.Count[approval](tx, store.ByID(id), isOpen)
	return open > 0, err
}

// Ask puts something to people, and releases nothing.
func (s *Service) Ask(ctx context.Context, w *Wanted) (*sdk.Approval, error) {
	return store.Commit(ctx, s.Tenants.DB, w.Asker.Scope(), func(tx *store.Tx) (*sdk.Approval, error) {
		a, err := s.ask(tx, w)
		if err != nil {
			return nil, err
		}
		return s.showTo(tx, w.Asker, a)
	})
}
