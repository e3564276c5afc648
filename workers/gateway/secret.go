package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Secret says where a placeholder is replaced by a value that the sandbox never sees.
type Secret struct {
	Name, Placeholder string
	// Hosts are canonical patterns.
	Hosts []string
	// Header is the one slot. Empty means Authorization, Basic included.
	Header                string
	AllowOtherCredentials bool
	Revoked               bool
	// Injected sets the slot in every HTTPS request to its hosts, with no placeholder.
	// Plain says that its value is no stored secret.
	Injected, Plain bool
	// AWS is set if it signs requests, and is never filled in.
	AWS *wire.AWSScope
}

func (s Secret) slot() string { return http.CanonicalHeaderKey(cmp.Or(s.Header, "Authorization")) }

func (s Secret) binds(host string) bool {
	return slices.ContainsFunc(s.Hosts, func(pattern string) bool { return policy.MatchHost(pattern, host) })
}

func (s Secret) injects(request policy.Request) bool {
	return s.Injected && request.Scheme == "https" && s.binds(request.Host)
}

// lead is what may come before a placeholder in its slot: "Bearer ", "Token token=".
var lead = regexp.MustCompile(`^([A-Za-z][\w.-]{0,19} +)?([A-Za-z_][\w.-]{0,31}=)?$`)

// fits reports whether the placeholder is the slot's credential, not just part of it.
func (s Secret) fits(values []string) bool {
	if len(values) != 1 {
		return false
	}
	if pair, ok := basic(values[0]); ok {
		user, password, _ := strings.Cut(pair, ":")
		return user == s.Placeholder || password == s.Placeholder
	}
	before, ok := strings.CutSuffix(values[0], s.Placeholder)
	return ok && lead.MatchString(before)
}

// checkSecrets returns the secrets whose placeholders a request holds, and a denial
// unless every one is in its place and no other credential is.
func checkSecrets(rules *Rules, request policy.Request, header http.Header) (used []Secret, denial *policy.Decision) {
	all := rules.Secrets
	if len(all) == 0 {
		return nil, nil
	}
	texts := readable(header, request)
	for _, secret := range all {
		if places := texts.holding(secret.Placeholder); len(places) > 0 {
			used = append(used, secret)
			denial = cmp.Or(denial, secret.misused(places, request, header))
		} else if secret.injects(request) && header != nil {
			used = append(used, secret)
			denial = cmp.Or(denial, secret.misused(nil, request, header), secret.displaces(all, request.Host), secret.evades(rules.Stack, request.Host))
		}
	}
	for _, secret := range all {
		switch {
		case denial != nil || !secret.binds(request.Host):
		case header == nil:
			denial = deny(policy.CodeInspectionRequired, "the secret %s is bound to %s, so its traffic must be inspected", secret.Name, request.Host)
		case !secret.AllowOtherCredentials:
			if other := otherCredential(header, request.Query, secret, used); other != "" {
				denial = deny(CodeOtherCredentials, "%s takes only the placeholder of the secret %s, and %.60s holds another credential",
					request.Host, secret.Name, other)
			} else if secret.AWS != nil {
				denial = secret.otherAWSKey(request, used)
			}
		}
	}
	return used, denial
}

func (s Secret) misused(places []string, request policy.Request, header http.Header) *policy.Decision {
	switch {
	case s.Revoked:
		return deny(CodeSecretRevoked, "the secret %s is revoked", s.Name)
	case !s.binds(request.Host):
		return deny(CodeMisplacedSecret, "the secret %s is not for %s", s.Name, request.Host)
	case request.Scheme != "https":
		return deny(CodeMisplacedSecret, "the secret %s is sent only over HTTPS", s.Name)
	case request.Method == http.MethodTrace || request.Method == "TRACK":
		return deny(CodeMisplacedSecret, "%s would echo the secret %s", request.Method, s.Name)
	case s.Injected:
	case s.AWS != nil:
		return s.unsignable(places, request, header)
	case len(places) > 1 || places[0] != s.slot() || !s.fits(header[s.slot()]):
		return deny(CodeMisplacedSecret, "the secret %s goes only in one %s header, as the whole credential", s.Name, s.slot())
	}
	return nil
}

// displaces keeps an injected header from being another account's credential, on a host that the policy gives one for.
func (s Secret) displaces(all []Secret, host string) *policy.Decision {
	for _, bound := range all {
		if !bound.Injected && bound.binds(host) && (sameName(s.slot(), bound.slot()) || (!bound.AllowOtherCredentials && policy.IsCredentialHeader(s.slot()))) {
			return deny(CodeOtherCredentials, "%s takes only the secret %s, and the session injects the header %s", host, bound.Name, s.slot())
		}
	}
	return nil
}

// evades keeps a value that no rule has seen from a host where one reads headers. None ever sees a credential.
func (s Secret) evades(stack policy.Stack, host string) *policy.Decision {
	if !policy.IsCredentialHeader(s.slot()) && policy.ReadsHeaders(stack, host) {
		return deny(policy.CodeConditionError, "a rule about %s reads headers, and cannot see the value that the session injects as %s", host, s.slot())
	}
	return nil
}

// shortestMasked keeps an injected value that could turn up by chance from being masked in replies.
const shortestMasked = 8

// credential returns a secret's value or its key, as its kind has.
func (f *flow) credential(secret Secret) (given wire.Credential, _ *policy.Decision) {
	err := f.session.call(f.ctx, "get a secret", func(ctx context.Context) (err error) {
		given, err = f.session.config.Credential(ctx, secret.Name)
		return err
	})
	if wire.HasCode(err, wire.CodeMintFailed) {
		return given, deny(CodeSecretUnavailable, "no token could be minted for the secret %s, so nothing was sent: %v", secret.Name, err)
	} else if err != nil || (secret.AWS == nil && given.Value == "") || (secret.AWS != nil && given.AWS == nil) {
		return given, deny(CodeSecretUnavailable, "the secret %s is not available, so nothing was sent", secret.Name)
	}
	return given, nil
}

// fillSecrets returns a copy of the headers with each secret's value in its slot.
func (f *flow) fillSecrets() (http.Header, *policy.Decision) {
	header := f.header.Clone()
	for _, secret := range f.secrets {
		if secret.AWS != nil {
			continue
		}
		given, denial := f.credential(secret)
		if denial != nil {
			return nil, denial
		}
		value := given.Value
		filled := strings.TrimSuffix(header.Get(secret.slot()), secret.Placeholder) + value
		if secret.Injected {
			filled, value = value, value[strings.LastIndexByte(value, ' ')+1:]
		} else if pair, ok := basic(header.Get(secret.slot())); ok {
			user, password, _ := strings.Cut(pair, ":")
			if password == secret.Placeholder {
				password = value
			} else {
				user = value
			}
			encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
			filled, f.hidden = "Basic "+encoded, append(f.hidden, strings.TrimRight(encoded, "="))
		}
		if !httpguts.ValidHeaderFieldValue(filled) {
			return nil, deny(CodeSecretUnavailable, "the secret %s has a line break or control character, which a header cannot hold", secret.Name)
		}
		header.Set(secret.slot(), filled)
		if !secret.Plain || (policy.IsCredentialHeader(secret.slot()) && len(value) >= shortestMasked) {
			f.hidden = append(f.hidden, value)
		}
	}
	// Or the sandbox could ask for an encoding in which the value cannot be masked.
	if accepted := header["Accept-Encoding"]; f.secrets != nil && accepted != nil {
		header.Set("Accept-Encoding", map[bool]string{true: "gzip", false: "identity"}[httpguts.HeaderValuesContainsToken(accepted, "gzip")])
	}
	// A signature covers the other headers, so it comes last.
	if signer, ok := f.signer(); ok {
		if denial := f.sign(signer, header); denial != nil {
			return nil, denial
		}
	}
	return header, nil
}
