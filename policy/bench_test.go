package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func thousandRules(rule string) string {
	var rules strings.Builder
	rules.WriteString("rules:\n")
	for i := range 1000 {
		fmt.Fprintf(&rules, "  - {name: rule-%d, effect: allow, methods: [GET, POST], %s}\n", i, strings.ReplaceAll(rule, "#", fmt.Sprint(i)))
	}
	return rules.String()
}

func BenchmarkDecide(b *testing.B) {
	const oneHost = `host: api.example.test, paths: ["/v1/*/things-#/**"]`
	for _, c := range []struct{ name, rule, line, want string }{
		{"many hosts", `host: api-#.example.test, paths: ["/v1/documents/**"]`, "https://api-999.example.test/v1/documents/42", Allow},
		{"one host", oneHost, "https://api.example.test/v1/acme/things-999/42", Allow},
		{"one host, denied", oneHost, "https://api.example.test/v1/acme/other/42", CodeNoRule},
		{"one host, conditions", oneHost + `, when: "request.query.page == '2'"`, "https://api.example.test/v1/acme/things-999/42?page=2", Allow},
	} {
		b.Run(c.name, func(b *testing.B) {
			stack, request := stackOf(b, thousandRules(c.rule)), ask(b, c.line)
			require.Equal(b, c.want, outcome(stack, request))
			b.ReportAllocs()
			for b.Loop() {
				Decide(stack, request)
			}
		})
	}
}
