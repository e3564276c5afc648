package ui

import (
	"cmp"
	"errors"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const blankPolicy = `version: 1
tier: development
rules:
  - preset: pip
  - {name: read, effect: allow, host: api.example.com, methods: [GET]}
`

// draft is what the editor opens with.
type draft struct {
	name, source string
	// base is the revision that was current then, or 0 for a new policy.
	base    int64
	rollout *sdk.Rollout
	// request is the denied one that a rule was added for.
	request string
	// learnt is set if the source was drafted from a session's requests.
	learnt *sdk.Draft
}

func (v *visit) editor() templ.Component {
	d := draft{source: blankPolicy}
	v.ok(v.caller.Require(sdk.ActionPoliciesRead))
	if label := v.r.PathValue("name"); label != "" {
		d = v.draftOf(label)
	} else if v.field("record") != "" {
		d = v.draftAllowing(v.number("record"))
	} else if id := v.field("session_id"); id != "" {
		d.learnt = got(v.Audit.Learn(v.ctx, v.caller, sdk.Traffic{SessionID: id}))(v)
		d.source = d.learnt.Document
	}
	return v.editorPage(d)
}

func (v *visit) draftOf(label string) draft {
	found := got(v.Sessions.GetPolicy(v.ctx, v.caller, label))(v)
	d := draft{source: document(found.Document), rollout: found.Rollout}
	if found.Revision > 0 && !strings.Contains(found.Name, ":") {
		d.name, d.base = found.Name, v.currentRevision(found.Name)
	}
	return d
}

func (v *visit) currentRevision(name string) int64 {
	found, err := v.Sessions.GetPolicy(v.ctx, v.caller, name)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return 0
	}
	return got(found, err)(v).Revision
}

// draftAllowing adds the rule that a denial lacked to its policy, as that is now.
func (v *visit) draftAllowing(index int64) draft {
	record := got(v.Audit.GetRecord(v.ctx, v.caller, index))(v)
	rule := suggestedRule(*record)
	if rule == "" {
		v.ok(problem.Invalid("record", "is not a denial that a rule could lift"))
		return draft{}
	}
	decided := render.Detail[render.Decided](*record)
	label := decided.Layers[0]
	if name, _, _ := strings.Cut(label, "@"); v.currentRevision(name) > 0 {
		label = name
	}
	d := v.draftOf(label)
	source, err := policy.WithRule(d.source, rule)
	if d.source, d.request = source, decided.Request.String(); err != nil {
		v.ok(problem.Invalid("record", "the rule cannot be added: %v", err))
	}
	return d
}

func suggestedRule(record sdk.Record) string {
	if record.Source != sdk.SourceGateway || record.Outcome != sdk.OutcomeDenied {
		return ""
	}
	decided := render.Detail[render.Decided](record)
	return either(len(decided.Layers) > 0 && !strings.HasPrefix(decided.Layers[0], tenants.DrillPrefix), decided.Verdict().Suggested, "")
}

func (v *visit) source() []byte { return []byte(document(v.r.PostFormValue("source"))) }

func (v *visit) savePolicy() templ.Component {
	name, base := v.field("name"), v.number("base")
	if v.field("assure") != "" {
		return v.runStarted(got(v.Assurance.Start(v.ctx, v.caller, sdk.RunRequest{Policy: name, PolicyDocument: string(v.source())}, ""))(v))
	}
	if now := v.currentRevision(name); now != base && base == 0 {
		v.ok(problem.New(sdk.CodeConflict, "there already is a policy named %q", name))
	} else if now != base {
		v.ok(problem.New(sdk.CodeConflict, "%s has been changed or deleted since revision %d; copy your text, and open it again", name, base))
	}
	if v.err != nil {
		return nil
	}
	return v.applied(got(v.Sessions.PutPolicy(v.ctx, v.caller, name, v.source()))(v).Rollout, "policies", name, "revisions")
}

// lint shows faults as its result, since a document is invalid while it is being typed.
func (v *visit) lint() templ.Component {
	if !v.ok(v.caller.Require(sdk.ActionPoliciesRead)) {
		return nil
	}
	_, err := policy.Parse("policy", v.source())
	if faults, invalid := errors.AsType[policy.Faults](err); invalid {
		return faultList(faults)
	}
	return checked(got(v.Tenants.CheckPolicy(v.ctx, v.caller, cmp.Or(v.field("name"), tenants.DefaultPolicy), v.source()))(v))
}

func (v *visit) tryRequest() templ.Component {
	if !v.ok(v.caller.Require(sdk.ActionPoliciesRead)) {
		return nil
	}
	parsed, errPolicy := tenants.Parse("policy", v.source())
	request, err := policy.ParseRequest(v.field("request"))
	if err != nil {
		err = problem.Invalid("request", "%v", err)
	}
	if !v.ok(cmp.Or(errPolicy, err)) {
		return nil
	}
	stack := policy.Stack{{Name: "this policy", Policy: parsed.Policy}}
	for _, ceiling := range got(v.Tenants.ListCeilings(v.ctx, v.caller, everything))(v).Items {
		stack = append(stack, policy.Layer{Name: ceiling.Name, Policy: got(policy.ParseLimit(ceiling.Name, []byte(ceiling.Document)))(v)})
	}
	if v.err != nil {
		return nil
	}
	request.Task = policy.Task{Purpose: v.field("purpose"), Marks: v.words("marks")}
	if len(parsed.Purposes) > 0 {
		request.Task.Purpose = cmp.Or(request.Task.Purpose, parsed.Purposes[0])
	}
	body := v.field("body")
	if body != "" {
		request.Headers = map[string]string{"content-type": "application/json"}
	}
	request.Body = policy.ReadingOf(stack, request).Read(request, []byte(body))
	return explained(render.Explain(stack, render.Decided{Observed: policy.Observed{Request: request, Decision: policy.Decide(stack, request)}}))
}

func (v *visit) backtest() templ.Component {
	request := sdk.BacktestRequest{Document: string(v.source()), Traffic: sdk.Traffic{Policy: either(v.number("base") > 0, v.field("name"), ""), Since: v.since()}}
	if !v.valid(request) {
		return nil
	}
	return v.backtested(got(v.Audit.Backtest(v.ctx, v.caller, request))(v))
}
