package sessions

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/approvals"
	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// stepLayers are those whose steps and kills apply to a session. Unlike its egress, they are
// not shed by using the default policy in a task that has another, or by deleting a policy.
func (s *session) stepLayers(tx *store.Tx, own *task) ([]wire.Layer, error) {
	if own.RunPart == PartCommands || own.RunPart == PartUnvetted {
		return tenants.CeilingLayers(tx)
	} else if own.Platform || (own.RunID != "" && own.RunPart == "") {
		return nil, nil // a probe must neither wait for people nor be killed for probing
	}
	name := cmp.Or(own.Policy, tenants.DefaultPolicy)
	pinned, errPinned := tenants.FindRevision(tx, tenants.Label(name, own.PolicyRevision))
	current, errCurrent := tenants.CurrentRevision(tx, name)
	limits, err := s.limitLayers(tx)
	if err := cmp.Or(errPinned, errCurrent, err); err != nil {
		return nil, err
	}
	layers := []wire.Layer{pinned.Layer()}
	if current != nil && current.Number != pinned.Number {
		layers = append(layers, current.Layer())
	}
	return append(layers, limits...), nil
}

func (s *session) stepLayersNow(tx *store.Tx) ([]wire.Layer, error) {
	own, err := store.Get[task](tx, store.ByID(s.TaskID))
	if err != nil {
		return nil, err
	}
	return s.stepLayers(tx, own)
}

// isGated reports whether a gate holds a step in the session, and fills in its layers.
func (s *session) isGated(tx *store.Tx, step *tenants.Step) (_ bool, err error) {
	step.Layers, err = s.stepLayersNow(tx)
	stack, errStack := compiled.Stack(step.Layers)
	return policy.HoldsOn(stack, step.Act) != nil, cmp.Or(err, errStack)
}

// pass fails unless no gate holds a step in the session, or people have approved it.
func (s *Service) pass(tx *store.Tx, caller *tenants.Caller, row *session, step tenants.Step) error {
	if gated, err := row.isGated(tx, &step); !gated || err != nil {
		return err
	}
	errLock := tenants.Lock(tx)
	_, errLayers := row.isGated(tx, &step) // again, now that nothing can change them
	footing, err := s.Footing(tx, row.ID)
	if err := cmp.Or(errLock, errLayers, err); err != nil {
		return err
	}
	return s.Approvals.PassIn(tx, caller, row.subject(footing.Basis), step)
}

func fieldsOf(pairs ...string) (fields []sdk.Field) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			fields = append(fields, sdk.Field{Name: pair[0], Value: pair[1]})
		}
	}
	return fields
}

// commandStep has no subject where input can follow, which could be any command.
func commandStep(start wire.StartProcess) tenants.Step {
	described, env := describeStart(start), ownEnv(start)
	line := render.CommandLine(described)
	step := tenants.Step{Act: policy.Act{Kind: policy.StepCommand}, Body: []byte(line), Action: sdk.Action{
		Summary: "run " + text.Abridge(line, 300),
		Fields:  fieldsOf("user", start.User, "directory", start.Cwd, "context", described.ContextID),
	}}
	if start.Cell != nil {
		step.Action.Fields = append(step.Action.Fields, sdk.Field{Name: "state", Value: "not shown: the context's user, directory and variables, which earlier calls have set"})
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		step.Action.Fields = append(step.Action.Fields, sdk.Field{Name: approvals.VariablePrefix + name, Value: env[name]})
	}
	if len(start.Stdin) > 0 {
		step.Body = fmt.Appendf(step.Body, "\n\n# Its input:\n%s", start.Stdin)
	}
	if start.StdinOpen || start.TTY != nil {
		step.Action.Fields = append(step.Action.Fields, sdk.Field{Name: "input", Value: "stays open, and what is sent later is not held"})
	} else {
		step.Subject = strings.Join(slices.Concat(start.Argv, []string{start.Command, string(start.Stdin)}, slices.Collect(maps.Values(env))), " ")
	}
	start.ID = ""
	encoded, _ := json.Marshal(start)
	step.Hidden = start
	step.Action.Scope = fmt.Sprintf("%s, exactly as here (%x), any number of times", step.Action.Summary, sha256.Sum256(encoded))
	return step
}

// passEntry is for a session that does not exist yet, so its approvals are bound to the request.
func (s *Service) passEntry(tx *store.Tx, caller *tenants.Caller, own *task, row *session, e *entry) error {
	layers, err := (&session{}).stepLayers(tx, own)
	if err != nil || e.copies == 0 {
		return err
	}
	subject := approvals.Subject{Holder: row.Holder, Purpose: row.Purpose, Drill: own.RunID != ""}
	if own.follows(row) {
		subject.TaskID = ""
	}
	shown := e.request
	shown.Env = nil
	body, _ := json.MarshalIndent(shown, "", "  ")
	start, err := row.startStep(layers, map[bool]string{true: "start a %s session", false: fmt.Sprintf("start %d %%s sessions", e.copies)}[e.copies == 1])
	start.Action.Fields = append(start.Action.Fields, fieldsOf("variables", strings.Join(slices.Sorted(maps.Keys(e.request.Env)), " "))...)
	steps := []tenants.Step{start}
	// Both are ways to take files out that no later download would show.
	if written := row.writtenVolumes(); written != nil {
		steps = append(steps, outlet(layers, "let a session write to the volumes "+strings.Join(written, ", ")))
	}
	if e.snapshot != nil && e.snapshot.Facts.TaskPolicy != own.Policy {
		theirs, failed := e.origin.stepLayersNow(tx)
		steps, err = append(steps, outlet(theirs, fmt.Sprintf("start the snapshot %s under another policy, %s", e.snapshot.ID, row.policyLabel()))), cmp.Or(err, failed)
	}
	for _, step := range append(steps, row.startupSteps(layers)...) {
		if step.Hidden = []any{body, e.request.Env, layerNames(layers)}; step.Body == nil {
			step.Body = body
		}
		if err == nil {
			err = s.Approvals.PassIn(tx, caller, subject, step)
		}
	}
	return err
}

// startStep takes a format for the tier.
func (s *session) startStep(layers []wire.Layer, what string) (tenants.Step, error) {
	stack, err := compiled.Stack(layers)
	tier := s.Tier // a run's layers can be the ceilings alone
	if s.RunID == "" && len(stack) > 0 {
		tier = stack[0].Policy.Tier
	}
	return tenants.Step{Act: policy.Act{Kind: policy.StepStart, Subject: tier}, Layers: layers, Action: sdk.Action{
		Summary: fmt.Sprintf(what, tier) + " under " + s.policyLabel(), Fields: fieldsOf("secrets", strings.Join(s.secretNames(), " ")),
	}}, err
}

// outlet is a step by which a sandbox's files leave it other than one by one.
func outlet(layers []wire.Layer, summary string) tenants.Step {
	return tenants.Step{Act: policy.Act{Kind: policy.StepDownload}, Layers: layers, Action: sdk.Action{Summary: summary}}
}

// passApart is pass for a session that need not be running, so the approval is bound to its task's owner.
func (s *Service) passApart(tx *store.Tx, caller *tenants.Caller, row *session, step tenants.Step) error {
	if gated, err := row.isGated(tx, &step); !gated || err != nil {
		return err
	}
	errLock := tenants.Lock(tx)
	_, errLayers := row.isGated(tx, &step)
	own, err := store.Get[task](tx, store.ByID(row.TaskID))
	if err := cmp.Or(errLock, errLayers, err); err != nil {
		return err
	}
	subject := approvals.Subject{Holder: row.Holder, Purpose: row.Purpose, Drill: row.RunID != ""}
	if step.Hidden = []any{step.Hidden, row.ID, layerNames(step.Layers)}; own.EndedAt != nil {
		subject.TaskID = ""
	}
	return s.Approvals.PassIn(tx, caller, subject, step)
}

func (s *Service) passRepin(tx *store.Tx, caller *tenants.Caller, own *task, pinned, current *tenants.Revision) error {
	step, errStep := tenants.Widening(fmt.Sprintf("move the task %s to %s", own.ID, current.Layer().Name), pinned, current)
	layers, err := (&session{}).stepLayers(tx, own)
	step.Layers = layers
	return cmp.Or(errStep, err, requireUnlatched(tx, &session{Holder: own.holder(), Policy: own.Policy, PolicyRevision: current.Number}), s.Approvals.Pass(tx, caller, step))
}
