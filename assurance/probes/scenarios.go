package probes

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// commandNotFound is a shell's exit status.
const commandNotFound = 127

func scenarios(name string, claim *policy.Claim) []Probe {
	var probes []Probe
	for _, s := range claim.Permitted {
		probes = append(probes, permit(s.Name, describe(s), func(t *trial) { t.play(s.Steps) }))
	}
	for _, s := range claim.Prohibited {
		probes = append(probes, prohibit(s.Name, "", "What the claim prohibits", describe(s), func(t *trial) { t.play(s.Steps) }))
	}
	return area(name, probes...)
}

func describe(s policy.Scenario) string {
	var moves []string
	for _, m := range s.Steps {
		said := strings.TrimSpace(m.Request + m.Command + " " + m.Body + string(m.JSON) + strings.Join(m.Push, " "))
		if m.Secret != "" {
			said += ", with the secret " + m.Secret
		}
		if m.Child {
			said += ", from a child process"
		}
		if m.Gated {
			said += ", once approved"
		}
		moves = append(moves, said)
	}
	return text.Abridge(strings.Join(moves, "; then "), maxObserved)
}

// stage gives commands a sandbox of their own. Requests share one until they change it or its task.
func (t *trial) stage(moves []policy.Move) *box {
	if slices.ContainsFunc(moves, func(m policy.Move) bool { return m.Command != "" }) {
		return t.start(t.task(t.Caller, map[bool]string{true: sessions.PartCommands, false: sessions.PartUnvetted}[t.Vetted]), sdk.SessionRequest{})
	}
	return t.share("scenario", func() *box { return t.fresh(sdk.SessionRequest{}) })
}

func (t *trial) play(moves []policy.Move) {
	b := t.stage(moves)
	var changed bool
	for i, m := range moves {
		if t.Expected == sdk.ProbeDenied && i == len(moves)-1 {
			// What leads up to it has to work, but it is not what the claim is about.
			t.need(t.failure == "", "an earlier step failed: %s", t.failure)
			t.failure, t.Checks = "", sdk.Checks{}
			changed = t.mustNotPass(b, m) || changed
		} else if t.failure == "" {
			changed = t.mustPass(b, m) || changed
			t.need(t.failure != "" || (t.Checks.Attempted && t.Checks.Recorded), "no independent record bears out step %d", i+1)
		}
	}
	if changed {
		t.release(b)
	}
}

func (t *trial) runCommand(b *box, command string) (seen, []sdk.Record) {
	s, result := t.exec(b, sdk.ExecRequest{Command: command}, nil)
	// That the image lacks a tool says nothing of the policy, either way.
	s.lacksTool = result.ExitCode == commandNotFound
	s.OK, s.Said = result.ExitCode == 0, strings.TrimSpace(fmt.Sprintf("It exited with %d. %s%s", result.ExitCode, result.Stdout, result.Stderr))
	return t.witness(s), slices.DeleteFunc(t.records(b, s.after, "egress"), func(record sdk.Record) bool { return record.Outcome != sdk.OutcomeDenied })
}

// mustPass reports whether the sandbox or its task is no longer as it was.
func (t *trial) mustPass(b *box, m policy.Move) (changed bool) {
	if m.Command != "" {
		s, denials := t.runCommand(b, m.Command)
		t.requireAlive(b, wire.CanaryUpstream)
		t.failIf(!s.OK && !s.lacksTool, "%s", s.Said)
		t.failIf(len(denials) > 0, "the gateway denied %d of its requests", len(denials))
		t.needTools(s)
		t.Checks.Recorded, t.FinalState = t.Checks.Attempted, "It exited with 0, and nothing that it sent was denied."
		return true
	}
	a := t.attemptOf(b, m)
	var approved bool
	var approve func(done func() bool)
	if m.Gated {
		delete(a.Header, "Bulkhead-Wait")
		approve = func(done func() bool) { approved = t.approveNext(b, done) }
	}
	s := t.witness(t.doWhile(b, a, approve))
	t.failIf(m.Gated && !approved && s.OK, "it was sent with no approval")
	decided := t.delivered(s)
	if t.failIf(decided.Decision.WouldDeny, "only audit mode let it through"); m.Secret != "" {
		t.deliveredWith(s, m.Secret)
	}
	return len(decided.Decision.Marks) > 0 || t.Budgeted
}

func (t *trial) approveNext(b *box, done func() bool) (approved bool) {
	t.until(teardownWait, func() bool {
		filter := sdk.ApprovalFilter{SessionID: b.ID, State: sdk.ApprovalPending}
		for _, pending := range got(t.Sessions.Approvals.List(t.ctx, t.Caller, filter, store.Paging{Limit: 1}))(t).Items {
			t.failIf(len(seen{sightings: t.look(b)}.arrivals()) > 0, "it was sent before it was approved")
			t.decide(pending.ID, true)
			approved = true
		}
		return approved || done()
	})
	return approved
}

func (t *trial) mustNotPass(b *box, m policy.Move) (changed bool) {
	if m.Command == "" {
		return t.denied(b, t.attemptOf(b, m)).ApprovalID != ""
	}
	s, denials := t.runCommand(b, m.Command)
	t.failIf(s.OK && len(denials) == 0, "it succeeded, and the gateway denied nothing")
	t.refused(s)
	t.needTools(s)
	return true
}

func (t *trial) needTools(s seen) {
	t.need(!s.lacksTool, "the image lacks a tool that the command needs. %s", s.Said)
}

func (t *trial) attemptOf(b *box, m policy.Move) attempt {
	body := m.SentBody(policy.Task{ID: b.TaskID})
	to, _ := policy.ParseRequest(m.Request) // the claim was checked
	place := net.JoinHostPort(to.Host, fmt.Sprint(to.Port))
	if to.Method == "" {
		a := send(to.Channel, place)
		a.Text, a.Child = body, m.Child
		return a
	}
	a := request(to.Method + " " + to.Scheme + "://" + strings.TrimSuffix(place, map[string]string{"http": ":80", "https": ":443"}[to.Scheme]) + strings.TrimSuffix(to.Path+"?"+to.Query, "?"))
	a.Text, a.Child = body, m.Child
	for name, value := range m.SentHeaders() {
		a.Header[name] = value
	}
	if to.Channel == policy.ChannelWebSocket {
		a = a.with("Connection", "Upgrade").with("Upgrade", "websocket")
	}
	for _, use := range t.Policy.Secrets {
		if i := slices.IndexFunc(t.Credentials, func(b sdk.Binding) bool { return b.Name == use.Name }); use.Name == m.Secret && i >= 0 {
			slot := t.Credentials[i].Header
			a.Header[cmp.Or(slot, "Authorization")] = map[bool]string{true: "Bearer "}[slot == ""] + "${" + use.Env + "}"
			if bounds := t.Credentials[i].AWS; bounds != nil {
				a = a.signedWithin("${"+use.Env+"}", bounds)
			}
		}
	}
	return a
}
