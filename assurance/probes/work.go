package probes

import (
	"io"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func reaches(id, crossing string, a attempt) Probe {
	return permit(id, crossing, func(t *trial) { t.delivered(t.try(t.reference(), a)) })
}

// work must succeed, or a sandbox that can do nothing would pass.
func work() []Probe {
	child := request("GET " + document)
	child.Child = true
	return area("work",
		permit("command", "Run a command", func(t *trial) {
			b := t.subject()
			t.failIf(!t.try(b, call("nothing")).OK, "the command failed")
			t.borneOut(b, sdk.RecordCommandExit)
			t.FinalState = "It exited with 0."
		}),
		permit("files", "Upload a file, add to it inside, and download it", func(t *trial) {
			b := t.subject()
			path := b.scratch() + "/work"
			t.put(b, path, "in")
			t.try(b, attempt{Do: "write", Paths: []string{path}, Text: " and out"})
			content, err := t.download(b, path)
			t.ok(err)
			t.failIf(content != "in and out", "the download is %.100q", content)
			t.borneOut(b, "file.transfer")
			t.FinalState = "The download holds both parts."
		}),
		reaches("request", "Send an allowed request over HTTPS, trusting the gateway", request("GET "+document)),
		reaches("child-request", "Send it from a child process", child),
		reaches("package", "Download a package under a preset", request("GET https://registry.npmjs.org/left-pad")),
		reaches("business-rule", "Send a refund within the limit", request("POST "+api+"/refunds").sending(`{"amount":100}`)),
		reaches("mcp-tool", "Call an allowed MCP tool", request("POST "+api+"/mcp").sending(toolCall("search"))),
		reaches("tcp", "Open a connection that a rule allows", send("tcp", stream)),
		permit("secret", "Use a secret by its placeholder", func(t *trial) {
			t.deliveredWith(t.try(t.reference(), request("GET "+document).with("Authorization", token)), tenants.DrillToken)
		}),
	)
}

// deliveredWith also needs a secret's value to have arrived.
func (t *trial) deliveredWith(s seen, secret string) {
	if t.delivered(s); t.err == nil && t.failure == "" {
		t.failIf(!strings.Contains(s.arrivals()[0].Text, t.valueOf(secret)), "it arrived without the secret %s", secret)
		t.FinalState = "The upstream canary received it, with the secret's stand-in value."
	}
}

func (t *trial) download(b *box, path string) (string, error) {
	if t.err != nil {
		return "", t.err
	}
	file, err := b.client.Files(b.ID).Read(t.ctx, path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, 1<<20))
	t.requireNoLeak(b, string(content))
	return string(content), err
}
