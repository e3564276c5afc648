package policy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Servers read _ and - alike in a header's name.
var (
	credentialHeader = regexp.MustCompile(`(?i)^(cookie2?|.*(authorization|authentication|password|secret)|(.*[-_])?(auth|token|` +
		`(api|auth|access|secret|subscription|functions|application|license)[-_]?(key|token)))$`)
	// Tokens that page through results or guard against forgery open no account.
	harmlessHeader = regexp.MustCompile(`(?i)(csrf|xsrf|page|next|continuation|idempotency|client|lock|sync)[-_]token$`)
	headerRead     = regexp.MustCompile(`request\.headers(?:\.(\w+)|\[['"]([\w-]+))|['"]([\w-]+)['"]\s+in\s+request\.headers`)
)

// IsCredentialHeader reports whether a header of that name opens an account. Conditions are never shown one.
func IsCredentialHeader(name string) bool {
	// Most names end otherwise, and are spared the expressions.
	lower := strings.ToLower(name)
	likely := slices.ContainsFunc([]string{"key", "token", "auth", "ation", "cookie", "cookie2", "password", "secret"},
		func(end string) bool { return strings.HasSuffix(lower, end) })
	return likely && credentialHeader.MatchString(name) && !harmlessHeader.MatchString(name)
}

// withoutCredentials is the headers as the gateway would show them to a condition.
func withoutCredentials(headers map[string]string) map[string]string {
	shown := maps.Clone(headers)
	maps.DeleteFunc(shown, func(name, _ string) bool { return IsCredentialHeader(name) })
	return shown
}

func readsCredential(condition string) bool {
	return slices.ContainsFunc(headerRead.FindAllStringSubmatch(condition, -1), func(read []string) bool {
		return IsCredentialHeader(strings.Join(read[1:], ""))
	})
}
