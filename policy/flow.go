package policy

import (
	"slices"
	"strconv"
	"strings"
)

// writable reports whether a rule made from a request would parse, and mean only that request.
func (r *Rule) writable() bool {
	for _, path := range r.Paths {
		if _, err := normalPath(path); err != nil {
			return false
		}
	}
	for _, method := range r.Methods {
		if _, err := parseMethod(method); err != nil {
			return false
		}
	}
	for key, values := range r.lists() {
		parse := map[string]func(string) (string, error){"repos": parseRepo, "refs": parseRef, "queries": parseField, "mutations": parseField, "subscriptions": parseField}[key]
		for _, value := range values {
			if strings.ContainsAny(value, "*,") || value == "" {
				return false
			} else if parse == nil {
				continue
			} else if _, err := parse(value); err != nil {
				return false
			}
		}
	}
	return !slices.Contains(r.Ports, 0)
}

// flow writes a rule that has no query or condition as one line of YAML.
func (r *Rule) flow() string {
	var fields []string
	add := func(key string, values ...string) {
		if len(values) > 0 && values[0] != "" {
			fields = append(fields, key+": "+flowValue(key, values))
		}
	}
	add("name", r.Name)
	add("effect", r.Effect)
	add("host", r.Hosts...)
	for _, port := range r.Ports {
		fields = append(fields, "port: "+strconv.Itoa(int(port)))
	}
	add("protocol", r.Protocol)
	add("scheme", r.Schemes...)
	add("methods", r.Methods...)
	add("paths", r.Paths...)
	if r.EncodedSlashes {
		fields = append(fields, "encoded_slashes: true")
	}
	if r.any() {
		fields = append(fields, r.Selectors.flow())
	}
	add("marks", r.Marks...)
	return "{" + strings.Join(fields, ", ") + "}"
}

// flowValue writes a list under a key in the plural.
func flowValue(key string, values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = scalar(value)
	}
	if len(values) == 1 && !strings.HasSuffix(key, "s") {
		return quoted[0]
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// scalar quotes all but the plainest words, since the text may be a workload's.
func scalar(text string) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ/"
	if text != "" && strings.IndexByte(letters, text[0]) >= 0 && strings.Trim(text, letters+"0123456789._-") == "" &&
		!slices.Contains([]string{"null", "true", "false"}, strings.ToLower(text)) {
		return text
	}
	return strconv.QuoteToASCII(strings.ToValidUTF8(text, "\ufffd"))
}
