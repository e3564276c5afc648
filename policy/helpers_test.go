package policy

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

const header = "version: 1\ntier: development\n"

func mustParse(t testing.TB, body string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(header+body))
	require.NoError(t, err, body)
	return p
}

func mustLimit(t testing.TB, source string) Layer {
	t.Helper()
	p, err := ParseLimit("limit.yaml", []byte(source))
	require.NoError(t, err, source)
	return Layer{Name: "ceiling", Policy: p, Limit: true}
}

func alone(p *Policy) Stack { return Stack{{Name: "p@1", Policy: p}} }

func stackOf(t testing.TB, body string) Stack { return alone(mustParse(t, body)) }

func ask(t testing.TB, line string) Request {
	t.Helper()
	request, err := ParseRequest(line)
	require.NoError(t, err)
	return request
}

func send(t testing.TB, line, body string) Request {
	request := ask(t, line)
	request.Body = ReadBody("application/json", []byte(body))
	return request
}

func call(tool, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + arguments + `}}`
}

// outcome is "allow", or else the decision's code.
func outcome(stack Stack, request Request) string {
	d := Decide(stack, request)
	if d.Effect == Allow {
		return Allow
	}
	return d.Code
}

func requireOutcomes(t *testing.T, stack Stack, wanted map[string]string) {
	t.Helper()
	for line, want := range wanted {
		require.Equal(t, want, outcome(stack, ask(t, line)), line)
	}
}

func requireBodies(t *testing.T, stack Stack, line string, wanted map[string]string) {
	t.Helper()
	for body, want := range wanted {
		require.Equal(t, want, outcome(stack, send(t, line, body)), "%.200s", body)
	}
}

func example(t testing.TB, name string) []byte {
	t.Helper()
	source, err := os.ReadFile("../examples/policies/" + name)
	require.NoError(t, err)
	return source
}

func examplePolicy(t testing.TB, name string) *Policy {
	t.Helper()
	p, err := Parse(name, example(t, name))
	require.NoError(t, err)
	return p
}
