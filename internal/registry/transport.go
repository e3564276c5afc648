package registry

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	attempts     = 8
	firstPause   = 250 * time.Millisecond
	longestPause = time.Minute
)

// confined keeps a password from any host that its secret does not name, such as a token service of the registry's choosing.
type confined struct {
	next  http.RoundTripper
	login wire.Login
}

// MaySend reports whether a login is for a host.
func MaySend(login wire.Login, host string) bool {
	return slices.ContainsFunc(login.Hosts, func(pattern string) bool { return policy.MatchHost(pattern, host) })
}

// OtherHostError is a login that would have gone to a host that its secret does not name.
type OtherHostError string

func (e OtherHostError) Error() string {
	return fmt.Sprintf("the registry wants its login sent to %.200q over HTTPS, which must be among the secret's hosts", string(e))
}

func (c confined) RoundTrip(r *http.Request) (*http.Response, error) {
	host := strings.ToLower(r.URL.Hostname())
	if _, _, basic := r.BasicAuth(); basic && (r.URL.Scheme != "https" || !MaySend(c.login, host)) {
		return nil, OtherHostError(host)
	}
	return c.next.RoundTrip(r)
}

// pauses holds until when each tenant is to leave each host alone, so that a batch backs off as one.
type pauses struct {
	mu    sync.Mutex
	until map[[2]string]time.Time
}

func (p *pauses) extend(key [2]string, by time.Duration) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.until, func(_ [2]string, until time.Time) bool { return time.Now().After(until) })
	if until := time.Now().Add(by); by > 0 && until.After(p.until[key]) {
		if p.until == nil {
			p.until = map[[2]string]time.Time{}
		}
		p.until[key] = until
	}
	return max(time.Until(p.until[key]), 0)
}

type patient struct {
	*pauses
	tenantID string
	next     http.RoundTripper
}

func (p *pauses) over(tenantID string, next http.RoundTripper) http.RoundTripper {
	return patient{p, tenantID, next}
}

func (p patient) RoundTrip(r *http.Request) (*http.Response, error) {
	key := [2]string{p.tenantID, r.URL.Host}
	for attempt, pause := 1, time.Duration(0); ; attempt++ {
		wait := p.extend(key, pause)
		select {
		case <-time.After(wait + rand.N(wait/4+1)):
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
		reply, err := p.next.RoundTrip(r)
		if err != nil || attempt == attempts || r.Body != nil || (reply.StatusCode != http.StatusTooManyRequests && reply.StatusCode != http.StatusServiceUnavailable) {
			return reply, err
		}
		seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 31)
		if pause = max(time.Duration(seconds)*time.Second, firstPause<<(attempt-1)); pause > longestPause {
			return reply, nil
		}
		_ = reply.Body.Close()
	}
}
