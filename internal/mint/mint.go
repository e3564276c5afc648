// Package mint trades a long-lived credential for a short-lived token, at a server that a tenant chose.
package mint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
)

const (
	maxReply = 1 << 20
	maxToken = 16 << 10
	maxSaid  = 300
)

// Token can be put in a header until it expires.
type Token struct {
	Value   string
	Expires time.Time
}

// Failure is why there is no token.
type Failure struct {
	// Reason is in our own words, so a sandbox may be told it.
	Reason string
	// Said is in the server's, and is for the tenant alone.
	Said string
}

func (f *Failure) Error() string { return f.Reason }

func failed(format string, args ...any) *Failure {
	return &Failure{Reason: fmt.Sprintf(format, args...)}
}

// refused keeps what a server said, less the credentials that it may have echoed.
func refused(status int, said string, sent ...string) *Failure {
	failure := failed("the token server answered %d", status)
	if status/100 == 3 {
		failure.Reason += ", and redirects are not followed"
	}
	for _, credential := range sent {
		said = strings.ReplaceAll(said, credential, "***")
	}
	failure.Said = text.Abridge(strings.ToValidUTF8(strings.TrimSpace(said), ""), maxSaid)
	return failure
}

var errTooLarge = errors.New("the reply is too large")

// unanswered gives no address, which would tell of the server's own network.
func unanswered(err error) *Failure {
	if guarded, ok := errors.AsType[addrguard.RefusedError](err); ok {
		return failed("the token server is out of bounds: %v", guarded)
	}
	switch {
	case errors.Is(err, addrguard.ErrPlainHTTP):
		return failed("the token server's URL is refused: %v", addrguard.ErrPlainHTTP)
	case errors.Is(err, errTooLarge):
		return failed("the token server's reply is over %d bytes", maxReply)
	case errors.Is(err, context.DeadlineExceeded):
		return failed("the token server did not answer in time")
	case errors.As(err, new(*net.DNSError)):
		return failed("the token server's name could not be resolved")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return failed("the token server's certificate is not trusted")
	default:
		return failed("the token server could not be reached")
	}
}

var printable = regexp.MustCompile(`^[!-~]+$`)

func usable(token Token) (Token, *Failure) {
	if len(token.Value) > maxToken || !printable.MatchString(token.Value) {
		return Token{}, failed("the token server's reply holds no token that a header can carry")
	} else if time.Until(token.Expires) < time.Second {
		return Token{}, failed("the token server gave a token that has expired")
	}
	return token, nil
}

// newClient follows no redirect, which would take the credential along.
func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: bounded{transport}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// bounded reads each reply whole, so that every failure to get one is the request's own.
type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	if err != nil || len(body) > maxReply {
		return nil, cmp.Or(err, errTooLarge)
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}
