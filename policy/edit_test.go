package policy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWithRuleAllowsTheRequestInAnyLayout(t *testing.T) {
	request, err := ParseRequest("POST https://api.test/a,b")
	require.NoError(t, err)
	rule := Decide(Stack{{Policy: Default}}, request).Hint.Rule
	const head, old = "# why\nversion: 1\ntier:   development\n", "{name: old, effect: allow, host: old.test}"
	for source, inPlace := range map[string]bool{
		head: true,
		head + "rules:\n    # first\n    - " + old + "\n\nmode: enforce\n": true,
		head + "rules:\n- name: old\n  effect: allow\n  host: old.test":    true,
		head + "rules: [" + old + "]\n":                                    false,
		head + "rules: []\n":                                               false,
		string(Default.Canonical()):                                        false,
	} {
		edited, err := WithRule(source, rule)
		require.NoError(t, err, source)
		parsed, err := Parse("edited", []byte(edited))
		require.NoError(t, err, edited)
		assert.Equal(t, Allow, Decide(Stack{{Policy: parsed}}, request).Effect, edited)
		assert.Equal(t, strings.Contains(source, "old.test"), strings.Contains(edited, "old.test"), edited)
		assert.Equal(t, strings.Contains(source, "# first"), strings.Contains(edited, "# first\n    - "+old), edited)
		assert.Equal(t, inPlace, strings.HasPrefix(edited, head), edited)
	}
	_, err = WithRule("[]", rule)
	assert.ErrorContains(t, err, "mapping")
}
