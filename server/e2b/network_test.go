package e2b

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// An update is accepted on the word of covers, so that must agree with what the gateway would decide.
func TestCoversAgreesWithThePolicy(t *testing.T) {
	open, err := policy.WithPresets("open", nil, []string{"public-internet"})
	require.NoError(t, err)
	var options []egress
	for _, allowed := range []string{"", "0.0.0.0/0", "a.test", "A.Test. b.test", "*.a.test", "x.a.test", "*.x.a.test", "*.test"} {
		e, err := settings{Network: network{egressOptions: egressOptions{AllowOut: strings.Fields(allowed), DenyOut: []string{"0.0.0.0/0"}}}}.egress()
		require.NoError(t, err)
		options = append(options, e)
	}
	reached := func(e egress) (hosts []string) {
		stack := policy.Stack{{Name: "open", Policy: open}}
		if e.bounded {
			limit, err := policy.ParseLimit("narrow", []byte(e.narrowing()))
			require.NoError(t, err)
			stack = append(stack, policy.Layer{Name: "narrow", Policy: limit})
		}
		for _, host := range strings.Fields("a.test b.test c.test x.a.test y.a.test y.x.a.test elsewhere.example") {
			request, err := policy.ParseRequest("https://" + host + "/")
			require.NoError(t, err)
			if policy.Decide(stack, request).Effect == policy.Allow {
				hosts = append(hosts, host)
			}
		}
		return hosts
	}
	assert.Empty(t, reached(options[0]))
	assert.Equal(t, []string{"a.test", "b.test"}, reached(options[3]))
	for _, before := range options {
		for _, after := range options {
			assert.Equal(t, assert.Subset(new(testing.T), reached(before), reached(after)), before.covers(after), "%v, then %v", before, after)
		}
	}
}
