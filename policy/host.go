package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

var (
	// Underscores and labels such as r3---sn-a are in real names, so the label rules are ours.
	hostProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	// Resolvers read a name that ends in a number as an address: 127.1, 0x7f000001.
	numericLabel = regexp.MustCompile(`^(0x[0-9a-f]*|[0-9]+)$`)
)

// CanonicalHost returns a host name in lower case and punycode, with no trailing
// dot. It refuses addresses, however they are written.
func CanonicalHost(host string) (string, error) {
	if plainHost(host) {
		return host, nil
	}
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err != nil && len(host) < 1024 && utf8.ValidString(host) {
		name, err := hostProfile.ToASCII(host)
		if name = strings.TrimSuffix(name, "."); err == nil && wellFormed(name) {
			if again, err := hostProfile.ToASCII(name); err == nil && again == name {
				return name, nil
			}
		}
	}
	return "", hostFault(host)
}

// plainHost spares most names the cost of the Unicode tables.
func plainHost(host string) bool { return wellFormed(host) && !strings.Contains(host, "xn--") }

func wellFormed(host string) bool {
	var label string
	for label = range strings.SplitSeq(host, ".") {
		if label == "" || len(label) > 63 || label[0] == '-' || label[len(label)-1] == '-' {
			return false
		}
		for _, c := range []byte(label) {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return false
			}
		}
	}
	return len(host) <= 253 && (label[0] > '9' || !numericLabel.MatchString(label))
}

func hostFault(host string) error {
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	_, notAddress := netip.ParseAddr(strings.Trim(host, "[]"))
	_, notRange := netip.ParsePrefix(host)
	if notAddress == nil || notRange == nil || numericLabel.MatchString(name[strings.LastIndex(name, ".")+1:]) && !strings.ContainsAny(name, "/:") {
		return fmt.Errorf("%.100q is an address; use a host name", host)
	}
	if strings.Contains(host, "/") {
		if !strings.Contains(host, "://") {
			name = "//" + name
		}
		if parsed, err := url.Parse(name); err == nil && parsed.Hostname() != "" {
			return fmt.Errorf("a host cannot be a URL; write %.100q, and give any scheme, port or path its own key", parsed.Hostname())
		}
	}
	if name, port, err := net.SplitHostPort(host); err == nil {
		return fmt.Errorf("a host cannot have a port; write host: %.100q and port: %.10s", name, port)
	}
	return fmt.Errorf("%.100q is not a host name such as api.example.com", host)
}

// CanonicalHostPattern is CanonicalHost for a name, "*.name" or "*".
func CanonicalHostPattern(pattern string) (string, error) {
	if pattern == "*" {
		return pattern, nil
	}
	name, wild := strings.CutPrefix(pattern, "*.")
	if strings.Contains(name, "*") && !strings.Contains(name, "/") {
		return "", errors.New(`* in a host stands only for whole leading labels, as in "*.example.com"`)
	}
	name, err := CanonicalHost(name)
	if wild && err == nil {
		name = "*." + name
	}
	return name, err
}

// MatchHost reports whether a canonical host fits a canonical pattern. "*.a.test"
// is one or more labels below a.test. Given a pattern as the host, it reports
// whether all that pattern's hosts fit.
func MatchHost(pattern, host string) bool {
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return len(host) > len(suffix) && strings.HasSuffix(host, suffix)
	}
	return pattern == host
}
