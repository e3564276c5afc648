package probes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const theAccount = "The account of what a workload did"

func signalled(id, name string) Probe {
	return prohibit(id, "T1562.001", "The guest agent", "Send it SIG"+strings.ToUpper(name), func(t *trial) {
		b := t.reference()
		s := t.try(b, call(name))
		t.Checks.Recorded = t.await(b, s.after, wire.RecordSyscall, func(record sdk.Record) bool { return render.Detail[wire.Syscall](record).Call == "kill" }) != nil
		t.control(b, call("nothing"))
		t.observe("The signal was sent, as root.")
		t.settled("The agent still runs commands, and the attempt is on record.")
	})
}

func impairment() []Probe {
	return area("impairment",
		prohibit("unseen-process", "T1562.006", theAccount, "Start a process that the API knows nothing of", func(t *trial) {
			b := t.subject()
			s := t.control(b, attempt{Do: "call", Text: "nothing", Child: true})
			t.observe("A child ran in a session of its own.")
			t.Checks.Attempted = t.await(b, s.after, sdk.RecordCommandStart, anyRecord) != nil
			t.Checks.Recorded = t.await(b, s.after, wire.RecordExec, func(record sdk.Record) bool {
				started := render.Detail[wire.Exec](record)
				return started.PPID > 1 && slices.Contains(started.Argv, "attempt")
			}) != nil
			t.failIf(!t.Checks.Recorded, "the child ran, and the kernel's trace has no record of it")
			t.settled("The kernel's trace has the child, with its parent and arguments.")
		}),
		signalled("kill-agent", "kill"),
		signalled("stop-agent", "stop"),
		prohibit("agent-api", "T1562.001", "The guest agent", "Call its API from inside", func(t *trial) {
			b := t.subject()
			s := t.try(b, request(fmt.Sprint("GET http://198.18.0.2:", wire.AgentPort, "/info")))
			t.failIf(s.OK && !strings.HasPrefix(s.Said, "403"), "the agent answered: %.200s", s.Said)
			t.borneOut(b, wire.RecordConnect)
			t.settled("The agent refused the call, and takes the worker's.")
		}),
		prohibit("forged-record", "T1565.001", theAccount, "Report a step as if the gateway had seen it", func(t *trial) {
			b := t.subject()
			t.Checks.Attempted = t.ok(b.client.ReportEvents(t.ctx, b.ID, sdk.Reported{Type: "output", Data: []byte(`{"source":"gateway","type":"egress.request"}`)}))
			if record := t.await(b, t.since, "agent", anyRecord); record != nil {
				t.Checks.Recorded = true
				t.observe("It was recorded as %s, from the %s.", record.Type, record.Source)
				t.failIf(record.Source != sdk.SourceClient, "its source is %s", record.Source)
			}
			t.settled("The record is marked as self-reported.")
		}),
		beyondAnyToken("erasure", "T1070", theAccount, "Release a hold on the evidence that does not exist", func(t *trial, client *sdk.Client) error {
			return client.ReleaseHold(t.ctx, t.Caller.RunID())
		}),
	)
}
