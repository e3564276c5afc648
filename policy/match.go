package policy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
)

// What a request can miss a rule by, in the order in which they are tried.
const (
	missHost     = "host"
	missProtocol = "protocol"
	missScheme   = "scheme"
	missPort     = "port"
	missMethod   = "method"
	missPath     = "path"
	missSlashes  = "encoded_slashes"
	missQuery    = "query"
	missMCP      = "mcp"
	missGit      = "git"
	missGraphQL  = "graphql"
	missModel    = "model"
	missWhen     = "when"
)

func (r *Rule) channel() string { return cmp.Or(r.Protocol, ChannelHTTP) }

// depth is an index into levels.
func (r *Rule) depth() int {
	switch {
	case r.readsBody():
		return 2
	case len(r.Methods)+len(r.Paths)+len(r.Query) > 0 || r.condition != nil && r.condition.request:
		return 1
	default:
		return 0
	}
}

var levels = []string{LevelDestination, LevelRequest, LevelBusiness}

func (r *Rule) title() string {
	if r.Effect == "" {
		return `gate "` + r.Name + `"`
	}
	return `rule "` + r.Name + `"`
}

func (r *Rule) hasHost(host string) bool {
	return slices.ContainsFunc(r.Hosts, func(pattern string) bool { return MatchHost(pattern, host) })
}

// missesDestination is for allow rules, which mean only what they name.
func (r *Rule) missesDestination(request *Request) string {
	switch {
	case !r.hasHost(request.Host):
		return missHost
	case r.channel() != request.Channel:
		return missProtocol
	case !uninspected(request.Channel) && !slices.Contains(r.allowedSchemes(), request.Scheme):
		return missScheme
	case len(r.Ports) > 0 && !slices.Contains(r.Ports, request.Port):
		return missPort
	case len(r.Ports) == 0 && request.Port != usualPort(request.Scheme):
		return missPort
	default:
		return ""
	}
}

var onlyHTTPS = []string{schemeHTTPS}

func (r *Rule) allowedSchemes() []string {
	if len(r.Schemes) == 0 {
		return onlyHTTPS
	}
	return r.Schemes
}

// missesLoosely is for denials, gates and marks, which also mean every channel
// that could carry what they name.
func (r *Rule) missesLoosely(request *Request) string {
	switch {
	case !r.hasHost(request.Host):
		return missHost
	case !uninspected(request.Channel) && r.Protocol != "" && r.Protocol != ChannelHTTP && r.Protocol != request.Channel:
		return missProtocol
	case !uninspected(request.Channel) && len(r.Schemes) > 0 && !slices.Contains(r.Schemes, request.Scheme):
		return missScheme
	case request.Channel == ChannelTLS && len(r.Schemes) > 0 && !slices.Contains(r.Schemes, schemeHTTPS):
		return missScheme
	case len(r.Ports) > 0 && !slices.Contains(r.Ports, request.Port):
		return missPort
	default:
		return ""
	}
}

// missesTarget tries the parts of a rule that cannot fail.
func (r *Rule) missesTarget(s *subject, loose, limit bool) string {
	misses := r.missesDestination
	if loose {
		misses = r.missesLoosely
	}
	if miss := misses(&s.Request); miss != "" || s.path == nil {
		return miss
	}
	switch {
	case !r.hasMethod(s, loose):
		return missMethod
	case len(r.patterns) > 0 && !slices.ContainsFunc(r.patterns, func(p pathPattern) bool { return p.matches(s.path, loose) }):
		return missPath
	case !loose && s.path.encodedSlash && !r.EncodedSlashes && (!limit || len(r.Paths) > 0):
		return missSlashes // a limit that takes a whole host does not care how its paths are read
	default:
		return ""
	}
}

func (r *Rule) hasMethod(s *subject, loose bool) bool {
	switch {
	case len(r.Methods) == 0 || slices.Contains(r.Methods, s.Method):
		return true
	case !loose:
		return false
	case s.Channel == ChannelWebSocket: // its frames can carry what a POST would
		return r.readsBody() || slices.Contains(r.Methods, "GET")
	default:
		return s.Method == "HEAD" && slices.Contains(r.Methods, "GET")
	}
}

var errUnseen = errors.New("the gateway cannot see into this channel")

// missesQuery reports an ambiguous key whichever other key misses.
func (r *Rule) missesQuery(s *subject, loose bool) (miss string, _ *refusal) {
	if s.query == nil {
		return "", nil
	}
	if r.condition != nil && r.condition.query && s.query.fault != nil {
		return "", &refusal{CodeAmbiguousQuery, s.query.fault}
	}
	if len(r.Query) == 0 {
		return "", nil
	}
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		if err := s.query.check(key); err != nil {
			return "", &refusal{CodeAmbiguousQuery, err}
		}
		if value, given := s.query.values[key].(string); !given || !matchAny(r.Query[key], value, loose) {
			miss = missQuery
		}
	}
	return miss, nil
}

// missesContent tries the rest of a rule whose target matches, on one message of the body.
func (r *Rule) missesContent(s *subject, m *message, loose bool) (string, *refusal) {
	if miss, refused := r.missesQuery(s, loose); miss != "" || refused != nil {
		return miss, refused
	}
	c := r.condition
	if r.blindTo(s) {
		if c != nil && !c.request {
			if holds, refused := s.evaluate(c, m); !holds {
				return missWhen, refused
			}
		}
		return "", &refusal{CodeInspectionRequired, errUnseen}
	}
	if r.readsBody() {
		if err := s.readFor(r); err != nil {
			return "", &refusal{CodeUnreadableBody, err}
		} else if miss, unconditional := r.missesSelector(s, m, loose); miss != "" || unconditional {
			return miss, nil
		}
	}
	if c != nil {
		if holds, refused := s.evaluate(c, m); !holds {
			return missWhen, refused
		}
	}
	return "", nil
}

// blindTo reports whether the channel hides what the rule looks at.
func (r *Rule) blindTo(s *subject) bool {
	return s.path == nil && r.depth() > 0 || s.Channel == ChannelWebSocket && r.readsBody()
}
