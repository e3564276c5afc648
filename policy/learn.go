package policy

import (
	"cmp"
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
	if !slices.Contains(Tiers, options.Tier) {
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
	seen Selectors
	// plain is set by a request that a rule with a selector would refuse.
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
	messages := s.learnable()
	for _, m := range messages {
		rule.include(s, &m)
	}
	if !rule.writable() {
		l.note("cannot be written as an exact rule", s.String())
		return
	}
	methods := rule.Methods
	rule.Methods, rule.Selectors = nil, Selectors{}
	e := l.endpoints[rule.content()]
	if e == nil {
		e = &endpoint{Rule: rule}
		l.endpoints[rule.content()] = e
	}
	e.Methods, e.Marks = sortedSet(append(e.Methods, methods...)), sortedSet(append(e.Marks, marks...))
	// Nothing reads the body of a stream's GET or DELETE unless a rule asks for it.
	e.plain = e.plain || messages == nil && (s.Body != nil || s.Method != "GET" && s.Method != "DELETE")
	for _, m := range messages {
		if m.method != "" && m.housekeeping() {
			e.seen.MCP = cmp.Or(e.seen.MCP, &MCP{})
		} else {
			e.seen.include(s, &m)
		}
	}
}

// learnable returns the messages of a recorded body that a selector can describe, or nil.
func (s *subject) learnable() []message {
	switch {
	case s.Channel != ChannelHTTP || s.Body == nil:
		return nil
	case s.call() != nil, s.Body.Push != nil && !s.route().inexact:
		return append(s.updates(), message{})
	case s.readMessages() == nil:
		return s.messages
	case s.readFields() == nil:
		return s.fields
	default:
		return nil
	}
}

func (s *subject) presetUse() (use presetUse, covered bool) {
	if use.name, use.host = s.preset(false); use.name != presetGit {
		return use, use.name != ""
	}
	repo := strings.TrimSuffix(strings.TrimSuffix(s.Path, "/info/refs"), "/git-upload-pack")
	repo, err := parseRepo(repo)
	use.repo = strings.TrimPrefix(repo, "/")
	return use, err == nil && !strings.Contains(repo, "*") && !strings.HasSuffix(repo, ".git")
}

var (
	// A number, a UUID, a hash, or a prefix and an ID, as in doc-12 and cus_9s6XKzkN.
	plainID = regexp.MustCompile(`^(\d+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{16,}|[a-z]{1,8}[_-]\d+)$`)
	// It must also have digits in three places, which v1alpha1 and oauth2callback do not.
	randomID    = regexp.MustCompile(`^([a-z]{1,8}_)?[A-Za-z0-9]{8,}$`)
	threeDigits = regexp.MustCompile(`\d.*\d.*\d`)
)

// generalise puts * for each ID. A first segment is more often a version or an account.
func generalise(segments []string) (g glob) {
	for i, segment := range segments {
		if i > 0 && (plainID.MatchString(segment) || randomID.MatchString(segment) && threeDigits.MatchString(segment)) {
			g = append(g, []string{"", ""})
		} else {
			g = append(g, []string{segment})
		}
	}
	return g
}
