package policy

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// LearnOptions are what a draft cannot learn from traffic.
type LearnOptions struct {
	Tier    string // development if it is not a tier
	Sandbox Sandbox
	Secrets []SecretUse
	// ExactPaths keeps IDs in paths, instead of putting * for them.
	ExactPaths bool
}

// Learn drafts the narrowest policy that allows what was forwarded, in audit mode
// too. What was denied or gated appears only in comments.
func Learn(observed []Observed, options LearnOptions) []byte {
	if !slices.Contains(tiers, options.Tier) {
		options.Tier = TierDevelopment
	}
	l := &learner{LearnOptions: options, endpoints: map[string]*endpoint{}, presets: map[presetUse][]string{}, notes: map[string]bool{}}
	for _, o := range observed {
		l.see(o)
	}
	return l.draft()
}

type learner struct {
	LearnOptions
	endpoints map[string]*endpoint
	presets   map[presetUse][]string // to their marks
	notes     map[string]bool
}

type presetUse struct{ name, host, repo string }

// endpoint is a destination and path, and all that was sent there.
type endpoint struct {
	Rule
	mcp MCP
	// plain is set by a request that an MCP rule would refuse.
	plain bool
}

func (l *learner) note(why string, what string) {
	l.notes[why+": "+strconv.QuoteToASCII(what[:min(len(what), 200)])] = true
}

func (l *learner) see(o Observed) {
	s, refused := examine(o.Request)
	switch {
	case o.Decision.Effect == Gate:
		l.note("held by a gate", s.String())
		return
	case o.Decision.Effect != Allow || refused != nil:
		l.note("denied", s.String())
		return
	case l.Tier == TierRedTeam && s.Channel != ChannelHTTP:
		l.note("forbidden in this tier", s.String())
		return
	case o.Decision.WouldDeny:
		l.note("allowed above, but forwarded only by audit mode", s.String())
	}
	marks := slices.DeleteFunc(slices.Clone(o.Decision.Marks), func(mark string) bool { return !wordPattern.MatchString(mark) })
	if use, covered := s.presetUse(); covered {
		l.presets[use] = sortedSet(append(l.presets[use], marks...))
		return
	}
	rule := s.exactRule()
	if s.path != nil && !l.ExactPaths {
		rule.Paths = []string{generalise(s.path.segments).String()}
	}
	var messages []message
	isMCP := s.Channel == ChannelHTTP && s.readMessages() == nil
	if isMCP {
		messages, rule.MCP = s.messages, &MCP{}
	}
	for _, m := range messages {
		rule.MCP.add(&m)
	}
	if !rule.writable() {
		l.note("cannot be written as an exact rule", s.String())
		return
	}
	methods := rule.Methods
	rule.Methods, rule.MCP = nil, nil
	e := l.endpoints[rule.content()]
	if e == nil {
		e = &endpoint{Rule: rule}
		l.endpoints[rule.content()] = e
	}
	e.Methods, e.Marks = sortedSet(append(e.Methods, methods...)), sortedSet(append(e.Marks, marks...))
	// Nothing reads the body of a stream's GET or DELETE unless a rule asks for it.
	e.plain = e.plain || !isMCP && (s.Body != nil || s.Method != "GET" && s.Method != "DELETE")
	for _, m := range messages {
		if !m.housekeeping() {
			e.mcp.add(&m)
		}
	}
}

func (s *subject) presetUse() (use presetUse, covered bool) {
	if use.name, use.host = s.preset(); use.name != presetGit {
		return use, use.name != ""
	}
	repo := strings.TrimSuffix(strings.TrimSuffix(s.Path, "/info/refs"), "/git-upload-pack")
	repo, err := parseRepo(repo)
	use.repo = strings.TrimPrefix(repo, "/")
	return use, err == nil && !strings.Contains(repo, "*") && !strings.HasSuffix(repo, ".git")
}

// A number, a UUID, a hash, or a prefix and a run with a digit in it, as in cus_9s6XKzkN.
var idPattern = regexp.MustCompile(`^(\d+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{16,}|[a-z]{1,8}[_-]\d+|([a-z]{1,8}_)?[A-Za-z0-9]{8,})$`)

func generalise(segments []string) (g glob) {
	for i, segment := range segments {
		digits := len(segment) - len(strings.Map(func(r rune) rune {
			if r >= '0' && r <= '9' {
				return -1
			}
			return r
		}, segment))
		word := !strings.ContainsAny(segment, "_-") && digits < 3 && digits < len(segment) // oauth2callback, v1alpha1
		if i > 0 && digits > 0 && !word && idPattern.MatchString(segment) {                // a first one is more often a version
			g = append(g, []string{"", ""})
		} else {
			g = append(g, []string{segment})
		}
	}
	return g
}

// rules merges the endpoints that differ only in their path.
func (l *learner) rules() (rules []Rule) {
	places := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(l.endpoints)) {
		e := l.endpoints[key]
		rule := e.Rule
		if !e.plain && len(e.mcp.Methods)+len(e.mcp.Tools) > 0 {
			rule.MCP = &e.mcp
		}
		rule.Paths = nil
		place, seen := places[rule.content()]
		if !seen || len(rules[place].Paths) >= 10 {
			place = len(rules)
			places[rule.content()] = place
			rule.Name = fmt.Sprintf("%.200s-%d", rule.Hosts[0], place+1)
			rules = append(rules, rule)
		}
		rules[place].Paths = append(rules[place].Paths, e.Paths...)
	}
	return rules
}

func (u presetUse) compare(other presetUse) int {
	return cmp.Or(cmp.Compare(u.name, other.name), cmp.Compare(u.host, other.host), cmp.Compare(u.repo, other.repo))
}
