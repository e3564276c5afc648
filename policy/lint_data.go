package policy

import (
	"slices"
	"strings"
)

func (l *linter) secrets(secretHosts map[string][]string) {
	for _, use := range l.Secrets {
		hosts, known := secretHosts[use.Name]
		if !known {
			continue
		}
		line := l.lines["secret "+use.Name]
		if i := slices.IndexFunc(hosts, wildcard); i >= 0 {
			l.add(SeverityRisky, "broad_secret", line, "secret %q is sent to every host under %q; bind it to the hosts that need it", use.Name, hosts[i])
		}
		bound := Rule{Hosts: hosts, Schemes: onlyHTTPS}
		users := filter(l.grants, func(r *Rule) bool { return !uninspected(r.Protocol) && bound.overlaps(r) })
		if i := slices.IndexFunc(users, (*Rule).sendsAnything); i >= 0 {
			l.add(SeverityRisky, "broad_secret", line, "%s lets the workload do all that secret %q can; list methods and paths", users[i].title(), use.Name)
		}
		if len(users) == 0 && !l.open {
			l.add(SeverityAdvice, "unused_secret", line, "no rule allows HTTPS to the hosts of secret %q", use.Name)
		}
	}
}

func wildcard(pattern string) bool { return len(pattern) > 0 && pattern[0] == '*' }

// sendsAnything reports whether a rule allows writes to any path, with any content.
func (r *Rule) sendsAnything() bool {
	return r.sends() && !r.fallible() && (len(r.Paths) == 0 || slices.Contains(r.Paths, "/**"))
}

// leaks finds private data together with a way out that nothing guards. What a
// marked rule fetches is private, and so is what a secret unlocks.
func (l *linter) leaks() {
	sources := filter(l.grants, func(r *Rule) bool { return len(r.Marks) > 0 })
	for _, r := range l.grants {
		// The Go proxy fetches from whichever host a module's path names.
		toStrangers := slices.ContainsFunc(r.Hosts, func(host string) bool { return anyonesHost(host) || host == goProxy })
		free := toStrangers || r.Protocol != "" || r.sendsAnything() || slices.ContainsFunc(r.Hosts, wildcard)
		if !free || l.guarded(r, nil) {
			continue
		}
		checked := map[string]bool{}
		i := slices.IndexFunc(sources, func(source *Rule) bool {
			marks := strings.Join(source.Marks, " ")
			if checked[marks] || !toStrangers && subset(r.Hosts, source.Hosts) { // back to where it came from
				return false
			}
			checked[marks] = true
			return !l.guarded(r, source.Marks)
		})
		if i >= 0 {
			l.rule(SeverityRisky, "private_data_way_out", r, "is a free way out for what %s reads; gate or deny it when '%s' in task.marks",
				sources[i].title(), sources[i].Marks[0])
		} else if len(sources) == 0 && toStrangers && len(l.Secrets) > 0 {
			l.rule(SeverityRisky, "private_data_way_out", r,
				"is a free way out for what secret %q unlocks; mark the rules that use it, and gate or deny this one on that mark", l.Secrets[0].Name)
		}
	}
}

// guarded reports whether gates or deny rules stop all of a rule for a task with the marks.
func (l *linter) guarded(r *Rule, marks []string) bool {
	return r.coveredBy(filter(l.stops, func(stop *Rule) bool {
		if len(stop.Query) > 0 || stop.any() || !subset(r.allowedPorts(), stop.Ports) || !subset(r.allowedSchemes(), stop.Schemes) ||
			stop.channel() != ChannelHTTP && stop.Protocol != r.Protocol {
			return false
		}
		if c := stop.condition; c != nil {
			if c.request || len(c.marks) == 0 {
				return false
			}
			l.probe.Task.Marks = marks
			holds, _ := l.probe.evaluate(c, &message{})
			return holds
		}
		return true
	}), true)
}

// otherWaysOut are those that pass no rule.
func (l *linter) otherWaysOut() {
	for _, grant := range l.Ports {
		if grant.Public {
			l.add(SeverityRisky, "public_port", l.lines["ports"], "whoever learns a link's name can read what the workload serves on port %s", grant.Port)
		}
	}
	for _, grant := range l.Volumes {
		if strings.HasSuffix(grant.Name, "*") {
			l.add(SeverityAdvice, "wildcard_volume", l.lines["volumes"], "any volume that matches %q can be attached, whoever wrote it", grant.Name)
		}
	}
}
