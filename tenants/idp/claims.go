package idp

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Claims are a verified token's claims.
type Claims map[string]any

func (c Claims) text(name string) string {
	value, _ := c[name].(string)
	return value
}

// Subject is the token's sub.
func (c Claims) Subject() string { return c.text("sub") }

// Name is for display, and identifies nobody.
func (c Claims) Name() string {
	name := cmp.Or(c.text("name"), c.text("preferred_username"), c.text("email"), c.Subject())
	return fmt.Sprintf("%.200s", strings.ReplaceAll(name, "\x00", ""))
}

// IsPerson is false for a token that a client or a job got for itself. OIDC has no
// claim for that, so these are the signs that the common issuers give.
func (c Claims) IsPerson() bool {
	subject := c.Subject()
	if subject == "" || len(subject) > 1024 || strings.Contains(subject, "\x00") {
		return false
	}
	return !slices.Contains([]bool{
		c.text("client_id") == subject, c.text("azp") == subject, // RFC 9068
		c.text("cid") == subject,                                                      // Okta
		c.text("gty") == "client-credentials", strings.HasSuffix(subject, "@clients"), // Auth0
		c.text("idtyp") == "app", c.text("oid") == subject && c["tid"] != nil, // Entra
		strings.HasPrefix(c.text("preferred_username"), "service-account-"), // Keycloak
		strings.HasPrefix(subject, "system:serviceaccount:"),                // Kubernetes
		c["run_id"] != nil, c["job_id"] != nil, // GitHub Actions, GitLab CI
	}, true)
}

// Match reports whether every wanted claim has the wanted value. No claims match nothing.
func (c Claims) Match(wanted map[string]string) bool {
	for name, pattern := range wanted {
		// At many issuers, anyone can claim any address.
		if name == "email" && !matches(c["email_verified"], "true") {
			return false
		}
		if !matches(lookUp(c, name), pattern) {
			return false
		}
	}
	return len(wanted) > 0
}

// lookUp follows a dotted path. Names can have dots of their own, as URLs do.
func lookUp(claims map[string]any, path string) any {
	if value, ok := claims[path]; ok {
		return value
	}
	for name, value := range claims {
		rest, within := strings.CutPrefix(path, name+".")
		if nested, ok := value.(map[string]any); ok && within {
			if found := lookUp(nested, rest); found != nil {
				return found
			}
		}
	}
	return nil
}

func matches(value any, pattern string) bool {
	switch value := value.(type) {
	case string:
		prefix, open := strings.CutSuffix(pattern, "*")
		return value == pattern || (open && strings.HasPrefix(value, prefix))
	case bool:
		return strconv.FormatBool(value) == pattern
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64) == pattern
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return matches(item, pattern) })
	default:
		return false
	}
}

// Has reports whether a claim, or any item of it, is exactly that text.
func (c Claims) Has(path, value string) bool {
	claim := lookUp(c, path)
	items, isList := claim.([]any)
	if !isList {
		items = []any{claim}
	}
	return slices.ContainsFunc(items, func(item any) bool {
		if number, ok := item.(float64); ok {
			item = strconv.FormatFloat(number, 'f', -1, 64)
		}
		return item == value
	})
}
