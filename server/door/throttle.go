package door

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/telemetry"
	"github.com/bulkhead-sandbox/bulkhead/internal/transient"
	"github.com/bulkhead-sandbox/bulkhead/internal/turns"
)

// Limits are what one server takes, whatever the quotas allow. docs/limits.md describes them.
type Limits struct {
	RequestsPerMinute  int64          `yaml:"requests_per_minute"`
	RequestsAtOnce     int            `yaml:"requests_at_once"`
	AnonymousPerMinute int64          `yaml:"anonymous_per_minute"`
	WaitingConnections int            `yaml:"waiting_connections"`
	Proxies            []netip.Prefix `yaml:"proxies"`
}

// longestTurn keeps a slow lookup, such as at a tenant's own issuer, from holding up an address.
const longestTurn = time.Second

var throttled = telemetry.Counter("api_throttled_total", "Requests refused, and connections closed, at one of the server's own limits.", "limit")

// Throttle applies Limits. A limit by address never refuses a valid credential, since callers can share an address with a flood.
type Throttle struct {
	limits    Limits
	lobby     lobby
	anonymous transient.Counter
	lookups   turns.ByKey

	mu       sync.Mutex
	underWay map[string]int
}

// NewThrottle returns the throttle.
func NewThrottle(limits Limits) *Throttle {
	return &Throttle{limits: limits, lobby: lobby{room: limits.WaitingConnections, all: map[net.Conn]*connection{}, byAddress: map[string]*list.List{}}, underWay: map[string]int{}}
}

// arrival is a request, which is a stranger's until it is recognised.
type arrival struct {
	recognised atomic.Bool
	admit      func()
	// excess is set if its address has used up its allowance.
	excess *transient.Excess
	limit  int64
}

type arrivalKey struct{}

// Arrive gives a request its client's address, and counts it against that unless it is recognised before it leaves.
func (t *Throttle) Arrive(r *http.Request) (_ *http.Request, leave func()) {
	ctx := r.Context()
	if ctx.Value(arrivalKey{}) != nil { // the console passes some on to the API
		return r, func() {}
	}
	client := clientAddress(r, t.limits.Proxies)
	allowance := transient.Allowance{Key: network(client.Addr()), Limit: t.limits.AnonymousPerMinute, Window: time.Minute}
	conn, _ := ctx.Value(connectionKey{}).(net.Conn)
	a, endTurn := &arrival{excess: t.anonymous.Spent(allowance), limit: allowance.Limit}, func() {}
	if trusted := t.lobby.begin(conn); a.excess != nil && !trusted {
		endTurn = t.takeTurn(ctx, allowance.Key)
	}
	a.admit = func() { t.lobby.admit(conn); endTurn() }
	r = r.WithContext(context.WithValue(ctx, arrivalKey{}, a))
	r.RemoteAddr = client.String()
	return r, func() {
		t.lobby.track(conn, http.StateIdle) // net/http can still wait for a body that nobody read
		if endTurn(); !a.recognised.Load() {
			t.anonymous.Spend(ctx, []transient.Allowance{allowance})
		}
	}
}

// takeTurn has a flood's credentials looked up one at a time, so that it does not fill the database's connections.
func (t *Throttle) takeTurn(ctx context.Context, address string) (end func()) {
	waiting, cancel := context.WithTimeout(ctx, longestTurn)
	defer cancel()
	done, err := t.lookups.Take(waiting, address, 1)
	if err != nil {
		return func() {}
	}
	overdue := time.AfterFunc(longestTurn, done)
	return func() { overdue.Stop(); done() }
}

// Recognise says that a request has shown a valid credential.
func Recognise(ctx context.Context) {
	if a, ok := ctx.Value(arrivalKey{}).(*arrival); ok && !a.recognised.Swap(true) {
		a.admit()
	}
}

// CheckStranger fails if a request has shown no valid credential, and its address has sent too many of those.
func CheckStranger(ctx context.Context) error {
	a, ok := ctx.Value(arrivalKey{}).(*arrival)
	if !ok || a.excess == nil || a.recognised.Load() {
		return nil
	}
	throttled.WithLabelValues("anonymous_per_minute").Inc()
	return problem.RateLimited(a.excess.Left, "this request has no valid credential, and its address has sent %d of those in a minute (limits.anonymous_per_minute)", a.limit)
}

// occupy counts a request in each of the shares until ctx ends, or fails and counts it in none.
func (t *Throttle) occupy(ctx context.Context, shares map[string]int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, most := range shares {
		if t.underWay[key] >= most {
			throttled.WithLabelValues("requests_at_once").Inc()
			return problem.RateLimited(time.Second, "%d requests are under way already (limits.requests_at_once)", most)
		}
	}
	for key := range shares {
		t.underWay[key]++
	}
	context.AfterFunc(ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for key := range shares {
			if t.underWay[key]--; t.underWay[key] == 0 {
				delete(t.underWay, key)
			}
		}
	})
	return nil
}

// clientAddress believes X-Forwarded-For from its end, and only as far back as the operator's proxies wrote it.
func clientAddress(r *http.Request, proxies []netip.Prefix) netip.AddrPort {
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		if !slices.ContainsFunc(proxies, func(proxy netip.Prefix) bool { return proxy.Contains(client.Addr().Unmap()) }) {
			break
		}
		hop = strings.TrimSpace(hop)
		if address, err := netip.ParseAddr(hop); err == nil && address.Zone() == "" {
			client = netip.AddrPortFrom(address, 0)
		} else if withPort, err := netip.ParseAddrPort(hop); err == nil && withPort.Addr().Zone() == "" {
			client = withPort
		} else {
			break
		}
	}
	return netip.AddrPortFrom(client.Addr().Unmap(), client.Port())
}

// network treats an IPv6 /64 as one address, since one host can have it all.
func network(address netip.Addr) string {
	prefix, _ := address.Prefix(min(address.BitLen(), 64))
	return prefix.String()
}
