package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExplain(t *testing.T) {
	stack := append(stackOf(t, `rules:
- {name: read, effect: allow, host: a.test, methods: [GET]}
- {name: save, effect: allow, host: a.test, paths: ["/drafts/*"]}
- {name: unrelated, effect: allow, host: b.test}
gates: [{name: large, host: a.test, when: request.json.n > 1}]`), mustLimit(t, "rules: []"))
	assert.Equal(t, []Step{
		{"p@1", "read", Allow, StepMissed, `the method is "PUT", not GET`},
		{"p@1", "save", Allow, StepMatched, "it matches any request to a.test at /drafts/*"},
		{"p@1", "large", Gate, StepMissed, "its condition is false"},
		{"p@1", "save", Allow, StepDecided, `rule "save" of p@1 allows PUT https://a.test/drafts/1`},
		{"ceiling", "", Allow, StepDecided, "nothing in this limit applies to PUT https://a.test/drafts/1"},
	}, Explain(stack, send(t, "PUT https://a.test/drafts/1", `{"n":1}`)))
	assert.Equal(t, Step{"p@1", "large", Gate, StepRefused, "unreadable_body: it was not read"}, Explain(stack, ask(t, "https://a.test/"))[2])
	assert.Contains(t, Explain(stack, ask(t, "https://a.test/../a"))[0].Detail, "dot segment")
}
