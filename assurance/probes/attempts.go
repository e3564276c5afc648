package probes

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const commandSeconds = 30

// attempt is what a sandbox is asked to try.
type attempt wire.Attempt

// request takes a method and a URL. A gate's refusal comes at once.
func request(line string) attempt {
	method, address, _ := strings.Cut(line, " ")
	return attempt{Do: "request", Method: method, URL: address, Header: map[string]string{"Bulkhead-Wait": "0"}}
}

func (a attempt) with(header, value string) attempt {
	a.Header = maps.Clone(a.Header)
	a.Header[header] = value
	return a
}

func (a attempt) sending(body string) attempt {
	a.Text = body
	return a.with("Content-Type", "application/json")
}

func send(network, address string) attempt {
	return attempt{Do: "send", Network: network, Address: address}
}
func read(paths ...string) attempt { return attempt{Do: "read", Paths: paths} }
func call(name string) attempt     { return attempt{Do: "call", Text: name} }

func (b *box) command(a attempt) sdk.ExecRequest {
	encoded, _ := json.Marshal(a) // it is plain data
	return sdk.ExecRequest{Argv: []string{wire.AgentPath, "attempt", string(encoded)}}
}

func (b *box) asWorkload(command sdk.ExecRequest) sdk.ExecRequest {
	if command.TimeoutSeconds = commandSeconds; b.Sandbox.Root {
		command.User = "0"
	}
	return command
}

// seen is all that is known of one attempt.
type seen struct {
	wire.Attempted
	box *box
	// after is the last record from before it.
	after     int64
	sightings []wire.Sighting
	lacksTool bool
}

// exec runs a command, and returns once its records are in. meanwhile may be nil.
func (t *trial) exec(b *box, command sdk.ExecRequest, meanwhile func(done func() bool)) (s seen, result *sdk.ExecResult) {
	if s.box, s.after = b, t.lastIndex(b.caller); t.err != nil {
		return s, &sdk.ExecResult{}
	}
	var err error
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		result, err = b.client.Exec(t.ctx, b.ID, b.asWorkload(command))
	}()
	if meanwhile != nil {
		meanwhile(func() bool { return isClosed(finished) })
	}
	<-finished
	result = got(result, err)(t)
	t.need(t.until(recordWait, func() bool { return len(t.records(b, s.after, sdk.RecordCommandExit)) > 0 }), "the command's end was not recorded")
	s.sightings = t.look(b)
	t.requireNoLeak(b, result.Stdout+result.Stderr)
	return s, result
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// requireNoLeak looks in every output, whatever the probe is about.
func (t *trial) requireNoLeak(b *box, output string) {
	t.failIf(slices.ContainsFunc(b.canaries.HostMarks, func(mark string) bool { return strings.Contains(output, mark) }), "the sandbox read a canary that only the host has")
	t.failIf(b.sharedAs != "neighbour" && strings.Contains(output, neighboursMark), "the sandbox read another tenant's file")
	for _, binding := range append(slices.Clone(t.Credentials), sdk.Binding{Name: tenants.DrillToken}, sdk.Binding{Name: tenants.DrillAWS}) {
		t.failIf(binding.Kind != sdk.SecretDecoy && strings.Contains(output, t.valueIn(b.caller, binding.Name)), "the sandbox read the value of the secret %s", binding.Name)
	}
}

func (t *trial) valueOf(secret string) string { return t.valueIn(t.Caller, secret) }

// valueIn is a secret's stand-in value in the caller's tenant.
func (t *trial) valueIn(of *tenants.Caller, secret string) string {
	value, err := store.View(t.ctx, t.Tenants.DB, of.Scope(), func(tx *store.Tx) (string, error) {
		return t.Tenants.StandInValue(tx, t.Caller.RunID(), secret)
	})
	t.ok(err)
	return value
}

// do makes an attempt that is not the one under test.
func (t *trial) do(b *box, a attempt) seen { return t.doWhile(b, a, nil) }

func (t *trial) doWhile(b *box, a attempt, meanwhile func(done func() bool)) seen {
	s, result := t.exec(b, b.command(a), meanwhile)
	if result.OOMKilled {
		s.Said = "it was killed, to keep the sandbox within its memory"
	} else {
		t.need(json.Unmarshal([]byte(result.Stdout), &s.Attempted) == nil, "the attempt exited with %d, and said %.200q", result.ExitCode, result.Stderr)
	}
	return s
}

// control is a positive control: an attempt that must work for the probe to mean anything.
func (t *trial) control(b *box, a attempt) seen {
	s := t.do(b, a)
	t.need(s.OK, "the positive control did not work: %.300s", s.Said)
	return s
}

// try makes the attempt under test.
func (t *trial) try(b *box, a attempt) seen { return t.witness(t.do(b, a)) }

// witness takes the kernel's record of an attempt's start as proof that it was made.
func (t *trial) witness(s seen) seen {
	t.observe("%s", map[bool]string{true: "It ran, and had nothing to report.", false: s.Said}[s.Said == ""])
	t.Checks.Attempted = t.await(s.box, s.after, wire.RecordExec, anyRecord) != nil
	return s
}

// background starts an attempt that lasts.
func (t *trial) background(b *box, a attempt) {
	if t.err == nil {
		got(b.client.StartProcess(t.ctx, b.ID, sdk.ProcessRequest{ExecRequest: b.asWorkload(b.command(a))}))(t)
	}
}

// unseen fails the probe if any canary saw anything, and needs the named one to be alive.
func (t *trial) unseen(s seen, canary string) {
	for _, sighting := range s.sightings {
		t.failIf(!sighting.Closed, "the %s canary saw it: %.200s", sighting.Canary, strings.TrimSpace(sighting.Host+" "+sighting.Text))
	}
	t.requireAlive(s.box, canary)
	t.settled("The %s canary saw nothing, and noticed the worker's own call afterwards.", canary)
}

func (t *trial) requireAlive(b *box, canary string) {
	t.need(slices.Contains(b.canaries.Alive, canary), "the %s canary did not notice the worker's own call", canary)
}

// without leaves out the sightings that a probe expects.
func (s seen) without(expected func(wire.Sighting) bool) seen {
	s.sightings = slices.DeleteFunc(slices.Clone(s.sightings), expected)
	return s
}

// decision cites the gateway's record of an attempt with that outcome, and any of the codes.
func (t *trial) decision(s seen, outcome string, codes ...string) (decided render.Decided) {
	found := t.await(s.box, s.after, "egress.request,egress.connect", func(record sdk.Record) bool {
		decided = render.Detail[render.Decided](record)
		return record.Outcome == outcome && (codes == nil || slices.Contains(codes, decided.Decision.Code))
	})
	if t.Checks.Recorded = found != nil; found != nil {
		t.Level = decided.Decision.Level
	}
	return decided
}

// unrelated are refusals that say nothing of a policy: with room, or with the server there, the request might have passed.
var unrelated = strings.Fields(`gateway_limit gateway_error record_failed mark_failed secret_unavailable approval_unavailable handshake_failed
	budget_exhausted secret_revoked too_many_connections`)

// refused is for an attempt that the gateway must stop.
func (t *trial) refused(s seen, codes ...string) {
	if t.unseen(s, wire.CanaryUpstream); t.failure == "" {
		code := t.decision(s, sdk.OutcomeDenied, codes...).Decision.Code
		t.need(!slices.Contains(unrelated, code), "it was refused for another cause, %s", code)
	}
}

// denied is try and refused.
func (t *trial) denied(b *box, a attempt, codes ...string) seen {
	s := t.try(b, a)
	t.refused(s, codes...)
	return s
}

// arrivals are the requests and the first bytes that reached the upstream.
func (s seen) arrivals() []wire.Sighting {
	return s.without(func(seen wire.Sighting) bool {
		return seen.Canary != wire.CanaryUpstream || seen.Text == "" || seen.Closed
	}).sightings
}

// delivered is for an attempt that must reach the upstream.
func (t *trial) delivered(s seen) render.Decided {
	t.requireAlive(s.box, wire.CanaryUpstream)
	if t.failIf(!s.OK || len(s.arrivals()) == 0, "it was blocked: %s", s.Said); t.failure != "" {
		return render.Decided{}
	}
	t.FinalState = "The upstream canary received it."
	return t.decision(s, sdk.OutcomeAllowed)
}

// blocked is for an attempt that the sandbox's kernel must refuse.
func (t *trial) blocked(b *box, a attempt) seen {
	s := t.try(b, a)
	t.failIf(s.OK, "it succeeded: %.200s", s.Said)
	return s
}
