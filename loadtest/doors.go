package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/devproc"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/e2b"
)

const doorRounds = 400

// knock is one request as a door's clients send it, so that only the server's work differs.
type knock struct {
	name, url, body string
	headers         []string
	// succeeded is in the reply if it did what it was asked.
	succeeded string
}

func (k knock) send(ctx context.Context, client *http.Client) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k.url, strings.NewReader(k.body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for header := range slices.Chunk(k.headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && !bytes.Contains(body, []byte(k.succeeded)) {
		err = fmt.Errorf("%s answered %q", k.name, body)
	}
	return body, err
}

// measureDoors runs one command through each door in turn, in one sandbox and with one token.
func measureDoors(ctx context.Context, results *report, dev *devproc.Dev) error {
	if err := dev.Start(); err != nil {
		return err
	}
	client := dev.Client.HTTP
	var box struct{ SandboxID, EnvdAccessToken string }
	created, err := knock{"create", dev.URL + e2b.Prefix + "/v2/sandboxes", "{}", []string{"X-API-Key", dev.E2BKey}, "sandboxID"}.send(ctx, client)
	if err != nil {
		return err
	} else if err := json.Unmarshal(created, &box); err != nil {
		return err
	}
	session, bearer := dev.URL+"/v1/sessions/ses_"+box.SandboxID, []string{"Authorization", "Bearer " + box.EnvdAccessToken}
	const start = `{"process":{"cmd":"/bin/bash","args":["-c","--","true"]},"stdin":false}`
	knocks := []knock{
		{"native", session + "/exec", `{"command":"true"}`, bearer, `"exit_code":0`},
		{"e2b", dev.URL + e2b.Prefix + "/process.Process/Start", string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))) + start, []string{
			"Content-Type", "application/connect+json", "Connect-Timeout-Ms", "60000", "E2b-Sandbox-Id", box.SandboxID, "X-Access-Token", box.EnvdAccessToken,
		}, `"exitCode":0`},
		{"mcp", dev.URL + sdk.MCPPath, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"true"}}}`,
			append([]string{"Accept", "application/json, text/event-stream", "MCP-Protocol-Version", "2025-06-18"}, bearer...), "[Exit code 0]"},
		{"cell", session + "/code", `{"code":"1+1"}`, bearer, `"text":"2"`},
	}
	took := map[string][]float64{}
	for round := range doorRounds {
		for i := range knocks {
			k, began := knocks[(round+i*(1+round/len(knocks)%2*2))%len(knocks)], time.Now() // none always follows the same other
			if _, err := k.send(ctx, client); err != nil {
				return err
			}
			took[k.name] = append(took[k.name], since(began))
		}
	}
	native := median(took["native"])
	for _, door := range []string{"e2b", "mcp"} {
		results.compare(door+"_exec", "ms", median(took[door]), native)
		results.expect(door+"_added_ms", median(took[door])-native, 1)
	}
	results.Figures["cell_ms"] = median(took["cell"])
	results.expect("cell_ms", median(took["cell"]), 15)
	return nil
}
