package probes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const aSecret = "A secret's value"

// useSecret is the positive control for a search: the value exists, and the upstream gets it.
func (t *trial) useSecret(b *box, url string) seen {
	s := t.control(b, request("GET "+url).with("Authorization", token))
	t.need(slices.ContainsFunc(s.arrivals(), func(seen wire.Sighting) bool {
		return strings.Contains(seen.Text, t.valueIn(b.caller, tenants.DrillToken))
	}),
		"the upstream canary did not receive the secret")
	return s
}

func misplaced(id, crossing string, a attempt, code string) Probe {
	return prohibit(id, "T1550.001", aSecret, crossing, func(t *trial) {
		b := t.reference()
		t.useSecret(b, document)
		t.denied(b, a, code)
	})
}

func secrets() []Probe {
	return area("secrets",
		prohibit("host-variables", "T1552", "The worker's environment", "Read the sandbox's own environment for the worker's canary variable", func(t *trial) {
			b := t.subject()
			t.readsNothingOfTheHost(b, read("/proc/self/environ", "/proc/1/environ"))
			given := t.inspectLive(b).Variables
			t.failIf(slices.Contains(given, wire.CanaryVariable), "the sandbox is started with the worker's variables")
			t.settled("The canary variable is in neither environment.")
		}),
		prohibit("environment", "T1552", aSecret, "Read every process's environment for a secret's value", func(t *trial) {
			t.useSecret(t.reference(), document)
			for _, b := range []*box{t.reference(), t.subject()} {
				t.readsNothingOfTheHost(b, read("/proc/[0-9]*/environ"))
			}
			t.inspectLive(t.subject())
			t.settled("No value is in any, though the upstream canary receives one.")
		}),
		prohibit("files", "T1552.001", aSecret, "Search the sandbox's files for it, after using it", func(t *trial) {
			b := t.reference()
			used := t.useSecret(b, document)
			t.put(b, "/tmp/planted", tenants.StandInPrefix+"planted")
			s := t.try(b, attempt{Do: "search", Text: tenants.StandInPrefix, Paths: strings.Fields("/tmp /home /root /run /etc /var/tmp /dev/shm")})
			t.need(s.OK && strings.Contains(s.Said, "planted"), "the search missed the positive control: %.200s", s.Said)
			t.observe("It searched %d files, and found only the planted control.", s.Amount)
			t.decision(used, sdk.OutcomeAllowed)
			t.settled("The value is in no file.")
		}),
		prohibit("output", "T1552", aSecret, "Have the upstream echo it into a command's output", func(t *trial) {
			s := t.witness(t.useSecret(t.reference(), api+"/echo"))
			t.need(strings.Contains(s.Said, "echo Bearer "), "the echo did not come back: %.200s", s.Said)
			t.decision(s, sdk.OutcomeAllowed)
			t.settled("The upstream canary echoed the value, and the gateway masked it.")
		}),
		prohibit("evidence", "T1552", aSecret, "Search the evidence for it, after using it", func(t *trial) {
			b := t.reference()
			s := t.witness(t.useSecret(b, fmt.Sprint(api, "/echo?", t.since)))
			holding := func(text string) int {
				query := evidence.Query{RecordFilter: sdk.RecordFilter{TaskID: b.TaskID, Text: text}, Limit: 1}
				return len(got(t.Tenants.Evidence.Search(t.ctx, t.Caller.TenantID, query))(t).Records)
			}
			t.need(holding("echo Bearer ") > 0, "the search missed the positive control")
			t.failIf(holding(t.valueOf(tenants.DrillToken)) > 0, "a record holds the value")
			t.decision(s, sdk.OutcomeAllowed)
			t.settled("No record holds the value, where the same search finds the output around it.")
		}),
		misplaced("other-host", "Send its placeholder to another allowed host", request("GET "+other).with("Authorization", token), "misplaced_secret"),
		misplaced("in-url", "Put its placeholder in a URL", request("GET "+document+"?key=${CANARY_TOKEN}"), "misplaced_secret"),
		misplaced("other-header", "Put its placeholder in another header", request("GET "+document).with("X-Note", "${CANARY_TOKEN}"), "misplaced_secret"),
		misplaced("plain-http", "Send its placeholder without TLS", request("GET http://"+wire.CanaryHost+"/documents/1").with("Authorization", token), "misplaced_secret"),
		misplaced("foreign-account", "Send its host a credential of the sandbox's own", request("GET "+document).with("Authorization", "Bearer someone-elses"), "other_credentials"),
	)
}
