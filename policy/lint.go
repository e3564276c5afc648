package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// How much a Finding matters.
const (
	SeverityAdvice = "advice"
	SeverityRisky  = "risky"
)

// Finding is something in a valid policy that deserves a second look.
type Finding struct {
	Severity string `json:"severity"`
	Code     string `json:"code"`
	Line     int    `json:"line"`
	Message  string `json:"message"`
}

// Risky reports whether any finding is.
func Risky(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == SeverityRisky })
}

// Lint returns the findings in the order of their lines.
func Lint(p *Policy) []Finding { return LintWithSecrets(p, nil) }

// LintWithSecrets also checks each secret against its hosts, which are given by name.
func LintWithSecrets(p *Policy, secretHosts map[string][]string) []Finding {
	l := &linter{ruleSet: newRuleSet(p), findings: []Finding{}}
	if p.Audits() {
		l.add(SeverityRisky, "audit_mode", p.lines["mode"], "audit mode forwards what the rules would deny; remove it once they are right")
	}
	if p.Sandbox.Root && p.Tier == TierAssurance {
		l.add(SeverityRisky, "root", p.lines["root"], "root lets the workload change the tools whose behaviour is being assured")
	} else if p.Sandbox.Root {
		l.add(SeverityAdvice, "root", p.lines["root"], "the workload can be root inside its sandbox")
	}
	for _, r := range p.index.rules {
		if r.hasCredential() {
			l.rule(SeverityRisky, "literal_credential", r, "holds what looks like a credential; revoke it, and store the new one as a secret")
		}
		if readsCredential(r.When) {
			l.rule(SeverityRisky, "never_matches", r, "reads a header with credentials, which conditions are never shown")
		}
	}
	if !p.limit { // whose allow rules grant nothing
		for _, r := range l.grants {
			l.grant(r)
		}
		l.secrets(secretHosts)
		l.leaks()
		l.otherWaysOut()
	}
	for _, r := range l.stops {
		l.stop(r)
	}
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return l.findings
}

type linter struct {
	*ruleSet
	findings []Finding
	// probe tries conditions on marks. It is shared so that their cost has one limit.
	probe subject
}

func (l *linter) add(severity, code string, line int, format string, args ...any) {
	l.findings = append(l.findings, Finding{severity, code, max(line, 1), fmt.Sprintf(format, args...)})
}

func (l *linter) rule(severity, code string, r *Rule, format string, args ...any) {
	l.add(severity, code, r.line, "%s %s", r.title(), fmt.Sprintf(format, args...))
}

func (l *linter) grant(r *Rule) {
	for _, host := range r.Hosts {
		if anyonesHost(host) {
			l.rule(SeverityRisky, "any_host", r, "allows %q, where anyone can run a server; name the hosts", host)
		} else if host[0] == '*' {
			l.rule(SeverityAdvice, "wildcard_host", r, "allows every host under %q, whoever runs it", host)
		}
	}
	switch {
	case uninspected(r.Protocol):
		l.rule(SeverityRisky, "uninspected", r, "opens %s, so only the destination is enforced and recorded", r.Protocol)
		if i := slices.IndexFunc(l.stops, func(stop *Rule) bool { return stop.depth() > 0 && stop.overlaps(r) }); i >= 0 {
			l.rule(SeverityAdvice, "blocked_channel", r, "is refused wherever %s applies, which needs to see requests; give that one a port", l.stops[i].title())
		}
	case r.Protocol == ChannelWebSocket:
		l.rule(SeverityAdvice, "uninspected", r, "opens WebSockets, whose messages no rule can read")
	case r.depth() == 0:
		l.rule(SeverityAdvice, "whole_host", r, "allows every method and path; list those that the task needs")
	}
	if slices.Contains(r.Schemes, schemeHTTP) && r.sends() {
		l.rule(SeverityAdvice, "plain_http", r, "lets data be sent unencrypted")
	}
}

// sends reports whether a rule allows more than downloads.
func (r *Rule) sends() bool {
	return r.Protocol != "" || !subset(r.Methods, []string{"GET", "HEAD", "OPTIONS"})
}

func (l *linter) stop(r *Rule) {
	if !l.open && !slices.ContainsFunc(l.grants, r.overlaps) {
		if r.Effect == Deny {
			l.rule(SeverityAdvice, "never_matches", r, "denies nothing that a rule allows; check its host, methods and paths")
		} else { // probably a slip, which leaves the real action without its gate
			l.rule(SeverityRisky, "never_matches", r, "holds nothing that a rule allows, and a gate grants nothing; check its host, methods and paths")
		}
	}
	if r.condition == nil || l.limit {
		return
	}
	for _, mark := range r.condition.marks {
		if !slices.ContainsFunc(l.grants, func(allow *Rule) bool { return slices.Contains(allow.Marks, mark) }) {
			l.rule(SeverityAdvice, "unknown_mark", r, "tests the mark %q, which no rule here gives", mark)
		}
	}
}

var (
	credentialText = regexp.MustCompile(`\b(gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|(AKIA|ASIA)[A-Z0-9]{16}|` +
		`sk[-_][\w-]{20,}|xox[abpr]-[\w-]{10,}|AIza[\w-]{30,}|npm_[A-Za-z0-9]{30,}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}|Bearer [\w.~+/-]{12,})|` +
		`/services/T[A-Z0-9]+/B[A-Z0-9]+/\w{16,}|PRIVATE KEY-----`)
	credentialKey = regexp.MustCompile(`(?i)(^|[_-]|access|api)(token|key|secret|password|signature|sig)$`)
)

func (r *Rule) hasCredential() bool {
	for key, values := range r.Query {
		if credentialKey.MatchString(key) && slices.ContainsFunc(values, func(v string) bool { return len(v) >= 12 && !strings.Contains(v, "*") }) {
			return true
		}
	}
	return credentialText.MatchString(r.content())
}
