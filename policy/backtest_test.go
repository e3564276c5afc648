package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBacktest(t *testing.T) {
	p := mustParse(t, "rules: [{effect: allow, host: a.test}]\ngates: [{host: a.test, paths: [/pay], when: request.json.n > 1}]")
	omitted := ask(t, "POST https://a.test/pay")
	omitted.Body = &Body{Omitted: true}
	allowed := Decision{Effect: Allow}
	for _, c := range []struct {
		Observed
		want string
	}{
		{Observed{ask(t, "https://a.test/"), allowed}, VerdictSame},
		{Observed{ask(t, "https://a.test/"), Decision{Effect: Deny, Code: CodeNoRule}}, VerdictNowAllowed},
		{Observed{ask(t, "https://a.test/"), Decision{Effect: Deny, Code: "guarded_address"}}, VerdictSame},
		{Observed{ask(t, "https://b.test/"), allowed}, VerdictNowDenied},
		{Observed{send(t, "POST https://a.test/pay", `{"n":2}`), allowed}, VerdictNowGated},
		{Observed{send(t, "POST https://a.test/pay", `n=2`), allowed}, VerdictNowDenied},
		{Observed{ask(t, "POST https://a.test/pay"), allowed}, VerdictUnknown},
		{Observed{omitted, allowed}, VerdictUnknown},
	} {
		_, verdict := Backtest(p, c.Observed)
		assert.Equal(t, c.want, verdict, "%v", c.Observed)
	}
}
