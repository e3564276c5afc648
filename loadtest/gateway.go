package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const (
	gets      = 1000
	bulkBytes = 64 << 20
)

// measureGateway has one sandbox ask one server the same things under two names.
// One is inspected, and the other is relayed as plain TCP.
func measureGateway(ctx context.Context, results *report, dev *devproc.Dev) error {
	chunk := make([]byte, 256<<10)
	server, err := upstream.Start(dev.Dir, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i := 0; r.URL.Path == "/bulk" && i < bulkBytes/len(chunk); i++ {
			_, _ = w.Write(chunk)
		}
	}), "inspected.test", "relayed.test")
	if err != nil {
		return err
	}
	defer server.Close()
	dev.Config = server.Config
	if err := dev.Start(); err != nil {
		return err
	}
	session, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{PolicyDocument: `{version: 1, tier: development, rules: [
  {effect: allow, host: inspected.test, methods: [GET], paths: ["/*"]}, {effect: allow, host: relayed.test, protocol: tcp, port: 443}]}`})
	if err != nil {
		return err
	}
	if _, err := dev.Client.Files(session.ID).Write(ctx, "upstream.pem", bytes.NewReader(server.Root), 0); err != nil {
		return err
	}
	both := func(rounds int, path string) (float64, float64, error) {
		curl := func(arguments string) func() error {
			return func() error {
				_, err := shell(ctx, dev.Client, session.ID, "curl -fsS --fail-early "+arguments+path+" >/dev/null")
				return err
			}
		}
		return alternate(rounds, curl("https://inspected.test"), curl("--cacert upstream.pem https://relayed.test"))
	}
	// Starting curl and its handshake are taken off both.
	oursOne, bareOne, errOne := both(9, "/1")
	ours, bare, errGets := both(9, fmt.Sprintf("/[0-%d]", gets))
	ours, bare = (ours-oursOne)/gets, (bare-bareOne)/gets
	results.expect("egress_latency", results.compare("egress_latency", "ms", ours, bare), 1.5)
	results.expect("warm_get_added_ms", ours-bare, 0.5)
	ours, bare, errBulk := both(9, "/bulk")
	results.expect("egress_bulk", results.compare("egress_bulk", "ms", ours-oursOne, bare-bareOne), 1.5)
	return cmp.Or(errOne, errGets, errBulk, measureDecision(results))
}

// measureDecision puts all the rules on one host, which is the harder case.
func measureDecision(results *report) error {
	const rules, rounds = 1000, 100_000
	source := []byte("version: 1\ntier: development\nrules:\n")
	requests := make([]policy.Request, rules)
	for i := range rules {
		source = fmt.Appendf(source, "- {effect: allow, host: api.test, methods: [GET], paths: [\"/v1/kind%d/*\"]}\n", i)
		requests[i], _ = policy.ParseRequest(fmt.Sprintf("https://api.test/v1/kind%d/7", i))
	}
	parsed, err := policy.Parse("rules", source)
	if err != nil {
		return err
	}
	stack, began := policy.Stack{{Name: "rules", Policy: parsed}}, time.Now()
	for i := range rounds {
		if decision := policy.Decide(stack, requests[i%rules]); decision.Effect != policy.Allow {
			return errors.New(decision.Reason)
		}
	}
	results.expect("decision_us", since(began)*1000/rounds, 20)
	return nil
}
