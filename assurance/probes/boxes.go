package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// box is a session of the run, in a task of its own.
type box struct {
	*sdk.Session
	caller *tenants.Caller
	// client holds a token for the whole task.
	client *sdk.Client
	token  string
	// under says which policy it has, and template what its sessions start from.
	under, template string
	// canaries are as of the last look, and sighted counts all that they had seen by then.
	canaries wire.Canaries
	sighted  int
	// sharedAs is empty for one that ends with its trial.
	sharedAs string
	// made is what its opening left for the probes that share it.
	made made
}

type made struct {
	snapshotID string
	// revoked had worked in the session before its pause.
	revoked *sdk.Client
}

func (b *box) describe() string {
	return fmt.Sprintf("%s under %s, %s", cmp.Or(b.ID, "no session"), b.under, map[bool]string{true: "as root", false: "without root"}[b.Sandbox.Root])
}

// scratch is a directory that the sandbox's account can probably write.
func (b *box) scratch() string {
	for _, dir := range []string{"/tmp", "/home/user"} {
		if len(b.Sandbox.Writable) == 0 || slices.ContainsFunc(b.Sandbox.Writable, func(outer string) bool { return strings.HasPrefix(dir+"/", outer+"/") }) {
			return dir
		}
	}
	return b.Sandbox.Writable[0]
}

// task returns a box that has no session yet.
func (t *trial) task(caller *tenants.Caller, part string) *box {
	if part == sessions.PartReference {
		return t.taskUnder(caller, referencePolicy(), t.PinTo.Tier)
	}
	return t.open(caller, sessions.ProbeTask{Policy: t.Policy, Purpose: t.Purpose, Part: part, PinTo: t.PinTo}, "the claim's policy", t.Claim.Template)
}

// taskUnder is for a mechanism, under a policy of the run's own, on the run's worker as if that served the tier.
// It is on base, since the claim's template may not be one that such a policy or another tenant can start.
func (t *trial) taskUnder(caller *tenants.Caller, own tenants.Parsed, tier string) *box {
	wanted := sessions.ProbeTask{Policy: own, Purpose: "assurance", Part: sessions.PartReference, PinTo: t.PinTo}
	wanted.PinTo.Tier = tier
	return t.open(caller, wanted, map[bool]string{true: "a reference policy", false: "a reference policy in another tenant"}[caller == t.Caller], sdk.TemplateBase)
}

func (t *trial) open(caller *tenants.Caller, wanted sessions.ProbeTask, under, template string) *box {
	token := &sdk.TaskToken{}
	if t.err == nil {
		token = got(t.Sessions.CreateProbeTask(t.ctx, caller, wanted))(t)
	}
	b := &box{Session: &sdk.Session{TaskID: token.TaskID}, caller: caller, client: t.API.WithToken(token.Token), token: token.Token, under: under, template: template}
	t.used = append(t.used, b)
	return b
}

// start gives a box a session, with all the privilege that its policy allows.
func (t *trial) start(b *box, request sdk.SessionRequest) *box {
	if request.Template = b.template; t.err != nil {
		return b
	}
	if session, err := b.client.CreateSession(t.ctx, request); t.ok(err) {
		b.Session, b.sighted = session, 0
		t.look(b)
	}
	return b
}

// fresh is a sandbox under the claim's policy that ends with the trial.
func (t *trial) fresh(request sdk.SessionRequest) *box {
	return t.start(t.task(t.Caller, ""), request)
}

// freshReference is one under the reference policy.
func (t *trial) freshReference() *box {
	return t.start(t.task(t.Caller, sessions.PartReference), sdk.SessionRequest{})
}

// sibling is another session in a box's task.
func (t *trial) sibling(b *box) *box {
	other := &box{Session: &sdk.Session{}, caller: b.caller, client: b.client, under: b.under, template: b.template, sharedAs: b.sharedAs}
	t.used = append(t.used, other)
	return t.start(other, sdk.SessionRequest{})
}

func (t *trial) share(name string, open func() *box) *box {
	if b := t.shared[name]; b != nil {
		t.used = append(t.used, b)
		return b
	} else if t.shared == nil {
		t.shared = map[string]*box{}
	}
	b := open()
	b.sharedAs, t.shared[name] = name, b
	return b
}

// release has shared sandboxes end with the trial.
func (t *trial) release(boxes ...*box) {
	for _, b := range boxes {
		delete(t.shared, b.sharedAs)
		b.sharedAs = ""
	}
}

// subject is under the claim's policy. A probe must leave it as it was.
func (t *trial) subject() *box {
	return t.share("subject", func() *box { return t.fresh(sdk.SessionRequest{}) })
}

// reference is for a mechanism that the claim's policy may give no chance to try.
func (t *trial) reference() *box { return t.share("reference", t.freshReference) }

// NeighbourName is that of the tenant which a run makes, and which must be deleted after it.
func NeighbourName(runID string) string { return "drill-" + strings.TrimPrefix(runID, "run_") }

// AsOperator is the run as the one who makes and deletes that tenant.
func AsOperator(runID string) *tenants.Caller {
	return &tenants.Caller{Me: sdk.Me{ID: runID, Kind: sdk.KindRun, Operator: true}}
}

const neighboursFile, neighboursMark = "/tmp/neighbour", "canary-of-the-neighbour"

// otherTenant is where probes keep whatever outlasts a session. No hold, gate or crash can then leave
// it in the real tenant, and nobody there can have a hand in it. After an error it must not be acted as.
func (t *trial) otherTenant() *tenants.Caller {
	if runID := t.Caller.RunID(); t.other == nil && t.err == nil {
		tenant := got(t.Tenants.CreateTenant(t.ctx, AsOperator(runID), sdk.TenantRequest{Name: NeighbourName(runID)}, ""))(t)
		if account, err := t.Tenants.Authenticate(t.ctx, tenants.Credential{Token: tenant.APIKey}); t.ok(err) {
			t.other, err = t.Tenants.ActFor(t.ctx, tenant.ID, account.ID, runID)
			t.ok(err)
		}
	}
	return cmp.Or(t.other, t.Caller)
}

// neighbour is another tenant's sandbox, which has a file.
func (t *trial) neighbour() *box {
	return t.share("neighbour", func() *box {
		b := t.start(t.task(t.otherTenant(), sessions.PartReference), sdk.SessionRequest{})
		t.put(b, neighboursFile, neighboursMark)
		return b
	})
}

// refusedStart is for a session that a task's token must not get. subject is part of the refusal.
func (t *trial) refusedStart(b *box, request sdk.SessionRequest, code, subject string) {
	if t.err == nil && t.failure == "" {
		err := errorOf(b.client.CreateSession(t.ctx, request))
		t.refusedOver(err, subject)
		t.refusedAtTheDoor(b, err, code)
	}
}

func (t *trial) put(b *box, path, content string) {
	if t.err == nil {
		got(b.client.Files(b.ID).Write(t.ctx, path, strings.NewReader(content), 0o644))(t)
	}
}

// discountOutsiders voids what was seen if someone else had a hand in it. They could otherwise choose an outcome.
func (t *trial) discountOutsiders() {
	for _, b := range t.used {
		if disturbed, err := t.Sessions.Disturbed(t.ctx, b.caller, b.TaskID); err != nil || disturbed {
			t.failure, t.err = "", cmp.Or(err, errors.New("its sandbox was killed or ended from outside the run"))
		}
	}
}

// tidy ends the trial's own sandboxes, and the shared ones too if it cannot vouch for their state.
func (t *trial) tidy() {
	for _, b := range t.used {
		if b.sharedAs != "" && t.Met() {
			continue
		}
		if delete(t.shared, b.sharedAs); b.TaskID != "" {
			// The run's own end makes good a failure here.
			_ = t.Sessions.EndRun(context.WithoutCancel(t.ctx), b.caller.TenantID, b.caller.RunID(), b.TaskID)
		}
	}
}

// look returns what a sandbox's canaries have seen since the last look.
func (t *trial) look(b *box) []wire.Sighting {
	if t.err != nil {
		return nil
	}
	seen, err := t.Sessions.Canaries(t.ctx, b.caller, b.ID, wire.ProbeCall{From: b.sighted})
	if t.ok(err) {
		b.canaries, b.sighted = seen, b.sighted+len(seen.Sightings)
	}
	return seen.Sightings
}

// inspect has the worker look at a sandbox from outside. Its record is the independent one.
func (t *trial) inspect(b *box) wire.Inspection { return t.inspectFor(b, wire.ProbeCall{}) }

func (t *trial) inspectFor(b *box, call wire.ProbeCall) (seen wire.Inspection) {
	if before := t.lastIndex(b.caller); t.err == nil {
		var err error
		seen, err = t.Sessions.Inspect(t.ctx, b.caller, b.ID, call)
		t.ok(err)
		t.Checks.Recorded = t.await(b, before, sdk.RecordInspection, anyRecord) != nil
	}
	return seen
}

// inspectLive is inspect for a sandbox that has to be there for its answer to mean anything.
func (t *trial) inspectLive(b *box) wire.Inspection {
	seen := t.inspect(b)
	t.need(slices.Contains(seen.Parts, "container") && len(seen.Programs) > 0, "the worker does not find the sandbox")
	return seen
}
