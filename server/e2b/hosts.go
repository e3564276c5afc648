package e2b

import (
	"cmp"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// A sandbox's host is its port and its ID. No link's name has a hyphen.
var hostLabel = regexp.MustCompile(`^([1-9][0-9]{0,4})-([0-9a-z]{24})$`)

// IsHost reports whether the first label of a host under the links' domain is a sandbox's.
func IsHost(label string) bool { return hostLabel.MatchString(label) }

// ServeHost answers on a sandbox's host, which is a link that nobody had to make.
func (d *Door) ServeHost(w http.ResponseWriter, r *http.Request, label string) {
	port, sandbox, _ := strings.Cut(label, "-")
	if port == envdPort || port == interpreterPort {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		d.serveEnvd(w, r, sandbox, port)
		return
	}
	number, errPort := strconv.ParseUint(port, 10, 16)
	public := r.Header.Get(trafficHeader) == ""
	found, asked, err := d.findVisited(r, sessionID(sandbox), public)
	var refusal *sdk.Problem
	if errPort != nil {
		refusal = problem.Invalid("host", "%s is not a port", port)
	} else if err != nil {
		refusal = d.Explain(r.Context(), err)
	} else if !public || (!is(asked.Network.AllowPublicTraffic, false) && d.sessions.CheckPublic(r.Context(), found.tenantID, found.sessionID, uint16(number)) == nil) {
		// The visitor's headers are for the workload.
		r.Header.Del(sdk.TenantHeader)
		refusal = d.enterSandbox(w, r, found, func(c call) error {
			return c.visit(uint16(number), public, maskedHost(asked.Network.MaskRequestHost, port))
		})
	} else {
		refusal = d.Explain(r.Context(), problem.NotFound("public port; the policy must open it as public, and a private one needs the header "+trafficHeader))
	}
	if refusal != nil {
		status, message := envdError(refusal)
		writeError(w, r, map[bool]int{true: http.StatusBadGateway, false: status}[refusal.Code == sdk.CodePortClosed], message)
	}
}

// findVisited returns the token that answers for a visitor.
func (d *Door) findVisited(r *http.Request, sessionID string, public bool) (found holder, asked settings, err error) {
	if public {
		found, err = d.findToken(r.Context(), sessionID, func(string) bool { return true })
	} else {
		found, err = d.findByTraffic(r, sessionID)
	}
	if found.token == "" {
		asked.Network.AllowPublicTraffic = new(false)
		return found, asked, err
	}
	asked, err = call{Door: d, ctx: r.Context(), caller: &tenants.Caller{Me: sdk.Me{TenantID: found.tenantID}}}.settingsOf(sessionID)
	return found, asked, err
}

func maskedHost(mask, port string) string { return strings.ReplaceAll(mask, "${PORT}", port) }

func (c call) visit(port uint16, public bool, host string) error {
	from, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	open, err := c.sessions.RequestPort(c.ctx, c.caller, c.sessionID, sessions.PortRequest{
		Port: port, Public: public, Via: "e2b", Method: c.r.Method, Path: c.r.URL.EscapedPath(), From: from,
	})
	if err == nil {
		c.r.Host = cmp.Or(host, c.r.Host)
		c.proxy(c.w, c.r, open)
	}
	return err
}
