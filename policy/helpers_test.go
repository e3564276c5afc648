package policy

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

// decided reads the body as the gateway would, for the task tsk_1.
func decided(t testing.TB, stack Stack, line, body string, headers ...string) Decision {
	request := ask(t, line)
	request.Task, request.Headers = Task{ID: "tsk_1"}, map[string]string{"content-type": "application/json"}
	if strings.HasSuffix(body, "0000") {
		request.Headers["content-type"] = pushMedia
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Headers[pair[0]] = pair[1]
	}
	request.Body = ReadingOf(stack, request).Read(request, []byte(body))
	return Decide(stack, request)
}

// requireCodes takes a request, its body and the outcome for each.
func requireCodes(t *testing.T, stack Stack, cases [][3]string) {
	t.Helper()
	for _, c := range cases {
		d := decided(t, stack, c[0], c[1])
		assert.Equal(t, c[2], cmp.Or(d.Code, d.Effect), "%s %.300s: %s", c[0], c[1], d.Reason)
	}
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
