package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/judged"
)

func (s *session) basis(layers []string) string {
	return fmt.Sprintf("epoch %d under %s", s.Epoch, strings.Join(layers, ", "))
}

func layerNames(layers []wire.Layer) (names []string) {
	for _, layer := range layers {
		names = append(names, layer.Name)
	}
	return names
}

func (s *session) subject(basis string) approvals.Subject {
	return approvals.Subject{Holder: s.Holder, SessionID: s.ID, Purpose: s.Purpose, Basis: basis, Drill: s.RunID != ""}
}

// Footing is what the approval layer checks before each decision and each release.
func (s *Service) Footing(tx *store.Tx, sessionID string) (footing approvals.Footing, _ error) {
	row, err := store.Get[session](tx, store.ByID(sessionID))
	if err != nil {
		return footing, err
	}
	own, errTask := store.Get[task](tx, store.ByID(row.TaskID))
	layers, _, err := row.layers(tx)
	if err := cmp.Or(errTask, err); err != nil {
		return footing, err
	}
	footing.Basis, footing.TaskEnds = row.basis(layerNames(layers)), *cmp.Or(own.EndedAt, &own.Deadline)
	if stopped, refused := errors.AsType[*sdk.Problem](cmp.Or(row.requireRunning(), requireUnlatched(tx, row))); refused {
		footing.Stopped = stopped.Detail
	}
	return footing, nil
}

func (s *session) wanted(held judged.Held) *approvals.Wanted {
	w := &approvals.Wanted{
		Subject: s.subject(s.basis(held.Layers)), Kind: sdk.KindRequest, Holds: held.Holds, Exact: held.Digest, Body: held.Body, Readable: held.Decoded,
		Action: sdk.Action{Summary: held.Request.Line(), AgentWords: held.Words},
	}
	if len(held.Tools) > 0 {
		w.Action.Fields = []sdk.Field{{Name: "does", Value: text.Abridge(strings.Join(held.Tools, "; "), 4000)}}
	}
	for _, header := range held.Headers {
		w.Action.Fields = append(w.Action.Fields, sdk.Field{Name: header[0], Value: header[1]})
	}
	covered, rest := held.Request, "any query, headers and body"
	if covered.Query = ""; held.Exception {
		w.Kind, covered, rest = sdk.KindAccess, held.Request, "any headers and body"
	}
	if len(held.Tools) > 0 {
		rest = fmt.Sprintf("any calls of %q", held.Tools)
	}
	if w.Action.Scope = covered.Line() + ", with " + rest; held.Request.Method == "" {
		w.Action.Scope = covered.Line() + ", any number of times"
	}
	if held.Request.Host == "" {
		w.Kind, w.Basis, w.Exact = sdk.KindQuestion, "", held.Words
		w.Action = sdk.Action{Summary: "a question from the agent", AgentWords: held.Words}
	}
	return w
}

// Hold releases a request that waits at a gateway, or puts it before people.
func (s *Service) Hold(ctx context.Context, workerID string, call judged.HoldCall) (wire.Ruling, error) {
	row, err := s.held(ctx, workerID, call.Ref)
	switch {
	case err != nil:
		return wire.Ruling{}, err
	case len(call.Holds) == 0 || len(call.Body) > wire.MaxHeldBody:
		return wire.Ruling{}, wire.Errorf(wire.CodeInvalid, "a held request needs a gate, and a bounded body")
	case call.Open && call.Exception && call.Words == "":
		return wire.Ruling{State: wire.RulingRefused, Message: "the access that was granted has been used"}, nil
	}
	return s.Approvals.Hold(ctx, row.TenantID, row.wanted(call.Held), call.Open)
}

// Await waits for the decision on a held request.
func (s *Service) Await(ctx context.Context, workerID string, call wire.AwaitCall) (wire.Ruling, error) {
	row, err := s.assigned(ctx, workerID, call.Ref)
	if row == nil {
		return wire.Ruling{}, cmp.Or(err, error(wire.Errorf(wire.CodeSessionEnded, "the session is not this worker's")))
	}
	return s.Approvals.Await(ctx, row.TenantID, row.ID, call.ApprovalID, min(call.Wait, time.Minute))
}

// Released takes what came of a request that an approval released.
func (s *Service) Released(ctx context.Context, workerID string, result wire.ReleaseResult) error {
	row, err := s.assigned(ctx, workerID, result.Ref)
	if row == nil {
		return err
	}
	return s.Approvals.NoteResult(ctx, row.TenantID, row.ID, result.ApprovalID, text.Visible(text.Clip(result.Result, 32)))
}

// Ask puts an agent's question, or its request for access that it was denied, to people.
func (s *Service) Ask(ctx context.Context, caller *tenants.Caller, sessionID string, ask sdk.Ask) (*sdk.Approval, error) {
	row, err := s.find(ctx, caller, sdk.ActionCommandsRun, sessionID)
	if err != nil {
		return nil, err
	}
	held := judged.Held{Holds: []policy.Hold{policy.Question}, Words: strings.TrimSpace(cmp.Or(ask.Question, ask.Reason))}
	switch {
	case (ask.Question == "") == (ask.Access == "" && ask.Reason == ""), held.Words == "":
		return nil, problem.Invalid("question", "give a question, or else access and a reason")
	case ask.Question == "":
		held, err = store.View(ctx, s.DB, row.scope(), func(tx *store.Tx) (judged.Held, error) { return s.askedAccess(tx, row, ask) })
	}
	if err := cmp.Or(row.requireRunning(), err); err != nil {
		return nil, err
	}
	w := row.wanted(held)
	if w.Asker = caller; held.Exception {
		w.Exact = w.Action.Scope
		w.Action.Fields = []sdk.Field{{Name: "covers", Value: "one request: " + w.Action.Scope}}
	}
	return s.Approvals.Ask(ctx, w)
}

func (s *Service) askedAccess(tx *store.Tx, row *session, ask sdk.Ask) (held judged.Held, _ error) {
	request, err := policy.ParseRequest(ask.Access)
	if err != nil {
		return held, problem.Invalid("access", "%v", err)
	}
	rules, err := s.rulesOf(tx, row)
	if err != nil {
		return held, err
	}
	stack, err := compiled.Stack(rules.Layers)
	request.Task = policy.Task{ID: row.TaskID, Purpose: rules.Purpose, Customer: rules.Customer, Marks: rules.Marks}
	decision := policy.Decide(stack, request)
	if !decision.Askable {
		return held, cmp.Or(err, error(problem.Invalid("access", "only what lacks a rule can be asked for, but %s", decision.Reason)))
	}
	return judged.Held{Layers: layerNames(rules.Layers), Holds: decision.Asked(stack).Holds, Request: request, Exception: true, Words: ask.Reason}, err
}

// Approve adds the caller's approval. A grant of access waits until gateways know of it.
func (s *Service) Approve(ctx context.Context, caller *tenants.Caller, id string, consent sdk.Consent) (*sdk.Approval, error) {
	decided, err := s.Approvals.Approve(ctx, caller, id, consent)
	if err == nil && decided.Kind == sdk.KindAccess {
		_, err = s.rollout(ctx, caller.TenantID, tenants.Affected{TaskID: decided.TaskID}, rolloutWait)
	}
	return decided, err
}

// Deny closes an approval, and kills its task if the person says so.
func (s *Service) Deny(ctx context.Context, caller *tenants.Caller, id string, denial sdk.Denial) (*sdk.Approval, error) {
	var hit []session
	leave := func() {}
	if denial.Kill != "" && caller.Kind == sdk.KindPerson {
		ctx, leave = store.Urgent(ctx), s.enterUrgentLane(ctx, caller)
	}
	decided, err := s.Approvals.Deny(ctx, caller, id, denial.Decision, func(tx *store.Tx, taskID string, by *sdk.Actor) (err error) {
		if denial.Kill != "" && taskID == "" {
			return problem.Invalid("kill", "this approval has no task to kill")
		} else if denial.Kill != "" {
			how := sdk.KillOrder{Mode: denial.Kill, Reason: strings.TrimSuffix("denied "+id+": "+denial.Reason, ": ")}
			hit, err = s.latch(tx, &kill{Order: newOrder("kil", sdk.KillTask, taskID, how, by)})
		}
		return err
	})
	if leave(); err == nil {
		s.awaitHalt(ctx, hit)
	}
	return decided, err
}
