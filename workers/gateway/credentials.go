package gateway

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Decoy is a credential that nothing honest uses.
type Decoy = wire.Decoy

var credentialParameter = regexp.MustCompile(`(?i)(?:^|[&;])((?:access|private|oauth|auth)[-_]?token|api[-_]?key|client_secret)=`)

// sameName reads _ and - alike, as servers do.
func sameName(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

// otherCredential says where a request holds a credential that is not one of used.
func otherCredential(header http.Header, query string, bound Secret, used []Secret) string {
	for name := range header {
		ours := slices.ContainsFunc(used, func(secret Secret) bool { return secret.slot() == name })
		if !ours && (policy.IsCredentialHeader(name) || sameName(name, bound.slot())) {
			return "the header " + name
		}
	}
	if found := credentialParameter.FindStringSubmatch(unescape(query)); found != nil {
		return "the parameter " + found[1]
	}
	return ""
}

// visibleHeaders are the headers as rules and records see them. One that will be injected shows by its name alone.
func visibleHeaders(header http.Header, secrets []Secret, request policy.Request) map[string]string {
	visible := make(map[string]string, len(header))
	for name, values := range header {
		if !policy.IsCredentialHeader(name) && !slices.ContainsFunc(secrets, func(secret Secret) bool { return !secret.Injected && sameName(name, secret.slot()) }) {
			visible[strings.ToLower(name)] = strings.Join(values, ", ")
		}
	}
	for _, secret := range secrets {
		if secret.injects(request) && !policy.IsCredentialHeader(secret.slot()) {
			visible[strings.ToLower(secret.slot())] = "(injected)"
		}
	}
	return visible
}

// basic decodes the user and password of Basic authentication.
func basic(value string) (pair string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	return string(decoded), err == nil
}

// unescape passes over a bad escape, which must not hide the good ones.
func unescape(text string) string {
	pieces := strings.Split(text, "%")
	for i, piece := range pieces[1:] {
		if decoded, err := hex.DecodeString(piece[:min(len(piece), 2)]); err == nil && len(decoded) == 1 {
			pieces[i+1] = string(decoded) + piece[2:]
		} else {
			pieces[i+1] = "%" + piece
		}
	}
	return strings.Join(pieces, "")
}

// texts are the parts of a request's head, by header name, in each way that they can be read.
type texts map[string]string

func readable(header http.Header, request policy.Request) texts {
	target := request.Path + "?" + request.Query
	all := texts{"": target + "\n" + unescape(target)}
	for name, values := range header {
		readings := append([]string{name}, values...)
		for _, value := range values {
			if pair, ok := basic(value); ok {
				readings = append(readings, pair)
			}
		}
		all[name] = strings.Join(readings, "\n")
	}
	return all
}

func (t texts) holding(value string) (places []string) {
	for place, text := range t {
		if value != "" && strings.Contains(text, value) {
			places = append(places, place)
		}
	}
	return places
}

// findDecoy looks in all that the client sent, before any of it is dropped.
func (f *flow) findDecoy(decoys []Decoy, sent http.Header, body []byte) *policy.Decision {
	if len(decoys) == 0 {
		return nil
	}
	texts := readable(sent, f.request)
	for _, decoy := range decoys {
		if decoy.Value != "" && (len(texts.holding(decoy.Value)) > 0 || bytes.Contains(body, []byte(decoy.Value))) {
			f.decoy = decoy.Name
			return deny(CodeDecoyUsed, "the request holds a credential that this task must not use")
		}
	}
	return nil
}
