package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/internal/upstream"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// tokenGap is how long the model waits after its first token. A gateway that buffered would add it.
const tokenGap = 20 * time.Millisecond

// firstTokens prints the times to a stream's first token, for two hosts in turn on warm connections.
const firstTokens = `
import http.client, json, sys, time
turn = {"role": "user", "content": "line of a file\n" * 68}
body = json.dumps({"model": "m", "stream": True, "messages": [turn, {**turn, "role": "assistant"}] * int(sys.argv[1]) + [turn]}).encode()
hosts = {name: (http.client.HTTPSConnection(name), []) for name in ("model.test", "plain.test")}
for _ in range(150):
    for connection, times in hosts.values():
        began = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        assert b"first" in reply.readline()
        times.append(1000 * (time.perf_counter() - began))
        reply.read()
print(json.dumps([times for _, times in hosts.values()]))
`

// measureModels sends the same call under a model rule that records text, and under a rule on its path alone.
func measureModels(ctx context.Context, results *report, dev *devproc.Dev) error {
	server, err := upstream.Start(dev.Dir, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, `data: {"model":"m","choices":[{"delta":{"content":"first"}}]}`+"\n\n")
		_ = http.NewResponseController(w).Flush()
		time.Sleep(tokenGap)
		fmt.Fprint(w, `data: {"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":1}}`+"\n\n")
	}), "model.test", "plain.test")
	if err != nil {
		return err
	}
	defer server.Close()
	dev.Config = server.Config
	if err := dev.Start(); err != nil {
		return err
	}
	session, err := dev.Client.CreateSession(ctx, sdk.SessionRequest{PolicyDocument: `{version: 1, tier: development, budgets: {tokens: 1000000}, rules: [
  {preset: openai, host: model.test, record_text: true}, {effect: allow, host: plain.test, paths: [/v1/chat/completions]}]}`})
	if err != nil {
		return err
	}
	for name, turns := range map[string]int{"first_token": 10, "first_token_400kb": 190} {
		result, err := dev.Client.Exec(ctx, session.ID, sdk.ExecRequest{Argv: []string{"python3", "-c", firstTokens, fmt.Sprint(turns)}})
		if err != nil {
			return err
		}
		var times [2][]float64
		if err := json.Unmarshal([]byte(result.Stdout), &times); err != nil {
			return fmt.Errorf("the calls failed: %s", result.Stderr)
		}
		results.compare(name, "ms", median(times[0]), median(times[1]))
		results.expect(name+"_added_ms", median(times[0])-median(times[1]), 1)
	}
	return nil
}
