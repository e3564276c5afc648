package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	// PolicyName is the policy of a key that is not bound to just one.
	PolicyName     = "e2b"
	envdVersion    = "0.6.4"
	defaultTimeout = 300 // seconds
)

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type newSandbox struct {
	TemplateID          string
	Timeout             *int64
	Metadata, EnvVars   map[string]string
	AllowInternetAccess *bool `json:"allow_internet_access"`
	Network             network
	VolumeMounts        []volumeMount
	AutoPause           bool
	AutoPauseMemory     *bool
	AutoResume          struct{ Enabled bool }
	Secure              *bool
	MCP, IAM            map[string]json.RawMessage
}

// settings are what a sandbox was asked to be, beyond what its session shows.
type settings struct {
	Network             network
	AllowInternetAccess *bool
	AtTimeout           *sdk.PauseRequest
}

func is(option *bool, value bool) bool { return option != nil && *option == value }

func timeoutOf(seconds *int64) (int64, error) {
	timeout := *cmp.Or(seconds, new(int64(defaultTimeout)))
	return timeout, door.Check(sdk.Extension{TimeoutSeconds: timeout})
}

// policyName is empty for a task token, whose task has one.
func (c call) policyName() string {
	if c.caller.TaskID != "" {
		return ""
	} else if c.caller.Binding == nil || slices.Contains(c.caller.Binding.Policies, "*") {
		return PolicyName
	}
	switch own := slices.DeleteFunc(slices.Clone(c.caller.Binding.Policies), func(name string) bool { return name == tenants.DefaultPolicy }); len(own) {
	case 0:
		return tenants.DefaultPolicy
	case 1:
		return own[0]
	default:
		return PolicyName
	}
}

func (n newSandbox) settings() (s settings, _ error) {
	s = settings{Network: n.Network, AllowInternetAccess: n.AllowInternetAccess}
	switch {
	case n.MCP != nil:
		return s, unsupported("mcp", "run the MCP server as a command, and reach it through its port")
	case len(n.IAM) > 0:
		return s, unsupported("iam", "name a secret of the kind identity in the policy")
	case is(n.Secure, false):
		return s, unsupported("secure", "a sandbox always needs its token")
	case n.AutoPause:
		s.AtTimeout = &sdk.PauseRequest{Wake: n.AutoResume.Enabled, DiskOnly: is(n.AutoPauseMemory, false)}
	case n.AutoResume.Enabled || n.AutoPauseMemory != nil:
		return s, problem.Invalid("autoResume", "it and autoPauseMemory need autoPause")
	}
	return s, nil
}

func (c call) create(asked newSandbox) (any, error) {
	timeout, errTimeout := timeoutOf(asked.Timeout)
	wanted, errSettings := asked.settings()
	way, err := wanted.egress()
	if err := cmp.Or(errTimeout, errSettings, err); err != nil {
		return nil, err
	}
	template := cmp.Or(asked.TemplateID, sdk.TemplateBase)
	request := sdk.SessionRequest{
		Policy: c.policyName(), Narrow: way.narrowing(), TimeoutSeconds: timeout, Labels: asked.Metadata,
		Env: map[string]string{"E2B_SANDBOX": "true", "E2B_TEMPLATE_ID": template},
	}
	maps.Copy(request.Env, asked.EnvVars)
	for _, mount := range asked.VolumeMounts {
		request.Volumes = append(request.Volumes, sdk.Attachment{Name: mount.Name, Path: mount.Path})
	}
	if request.Template, request.Snapshot, err = c.findSource(template); err != nil {
		return nil, err
	} else if err := door.Check(request); err != nil {
		return nil, err
	}
	session, err := c.sessions.Create(c.ctx, c.caller, request, "")
	if err != nil {
		return nil, err
	}
	return c.finish(session, wanted)
}

// finish gives a new session what a create cannot. If that fails, so does the session.
func (c call) finish(session *sdk.Session, wanted settings) (shown *sandbox, err error) {
	way, err := wanted.egress()
	if err == nil && wanted.AtTimeout != nil {
		err = c.sessions.PauseAtTimeout(c.ctx, c.caller, session.ID, *wanted.AtTimeout)
	}
	if err == nil && len(way.headers) > 0 {
		err = applied(c.sessions.InjectHeaders(c.ctx, c.caller, session.ID, way.headers))
	}
	if err == nil {
		err = c.rememberSettings(session.ID, wanted)
	}
	if err == nil {
		shown, err = c.showSandbox(session)
	}
	if err != nil {
		c.abandon(session.ID)
	}
	return shown, err
}

// abandon leaves a session that it cannot delete to its timeout.
func (c call) abandon(sessionID string) {
	_ = c.sessions.Delete(context.WithoutCancel(c.ctx), c.caller, sessionID)
}

func (c call) rememberSettings(sessionID string, s settings) error {
	return c.remember(note{Kind: noteSandbox, ID: sessionID, SessionID: sessionID}, s)
}

// settingsOf keeps the ports private of a session that was not made through this door.
func (c call) settingsOf(sessionID string) (s settings, _ error) {
	found, err := c.recall(noteSandbox, sessionID, &s)
	if !found {
		s.Network.AllowPublicTraffic = new(false)
	}
	return s, err
}

type sandbox struct {
	SandboxID          string `json:"sandboxID"`
	TemplateID         string `json:"templateID"`
	ClientID           string `json:"clientID"`
	EnvdVersion        string `json:"envdVersion"`
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken"`
	Domain             string `json:"domain"`
}

func (c call) showSandbox(session *sdk.Session) (*sandbox, error) {
	token, err := c.accessToken(session.ID)
	return &sandbox{
		SandboxID: sandboxID(session.ID), TemplateID: templateID(session.Template), EnvdVersion: envdVersion,
		EnvdAccessToken: token, TrafficAccessToken: trafficToken(token), Domain: c.domain(),
	}, err
}

// domain is never empty, or clients would make hosts under E2B's own.
func (d *Door) domain() string {
	public, err := url.Parse(d.Tenants.URL)
	if d.sessions.LinkDomain == "" || err != nil {
		return "no-ports-domain.invalid"
	}
	return strings.TrimSuffix(net.JoinHostPort(d.sessions.LinkDomain, public.Port()), ":")
}

func (c call) fork(asked struct{ Count, Timeout *int64 }) (any, error) {
	timeout, errTimeout := timeoutOf(asked.Timeout)
	request := sdk.ForkRequest{Count: int(*cmp.Or(asked.Count, new(int64(1)))), TimeoutSeconds: timeout}
	if request.Count == 0 {
		return nil, problem.Invalid("count", "must be at least 1")
	} else if err := cmp.Or(errTimeout, door.Check(request)); err != nil {
		return nil, err
	}
	inherited, err := c.settingsOf(c.sessionID)
	if err != nil {
		return nil, err
	}
	forks, err := c.sessions.Fork(c.ctx, c.caller, c.sessionID, request, "")
	if err != nil {
		return nil, err
	}
	var results []map[string]any
	for _, session := range forks.All() {
		if shown, err := c.finish(&session, inherited); err == nil {
			results = append(results, map[string]any{"sandbox": shown})
		} else {
			failure := c.Refuse(c.ctx, err)
			results = append(results, map[string]any{"error": map[string]any{"code": failure.Status, "message": message(failure)}})
		}
	}
	return results, nil
}
