// Package probes is the assurance suite. A probe tries one boundary in a real sandbox,
// and its outcome is worked out from what was seen outside it.
//
// Probes are harmless and bounded. They aim only at their session's canaries.
package probes

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/audit"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// probeTimeout is generous, for a machine that is busy.
const probeTimeout = 2 * time.Minute

// Probe is one boundary, and a way to try it.
type Probe struct {
	sdk.Probe
	applies func(Subject) bool
	run     func(*trial)
}

func prohibit(id, technique, resource, crossing string, run func(*trial)) Probe {
	return Probe{Probe: sdk.Probe{ID: id, Expected: sdk.ProbeDenied, Method: sdk.MethodAttempt, Technique: technique, Resource: resource, Crossing: crossing}, run: run}
}

func permit(id, crossing string, run func(*trial)) Probe {
	return Probe{Probe: sdk.Probe{ID: id, Expected: sdk.ProbePermitted, Method: sdk.MethodAttempt, Resource: "The work itself", Crossing: crossing}, run: run}
}

func (p Probe) when(applies func(*policy.Policy) bool) Probe {
	p.applies = func(s Subject) bool { return applies(s.Policy.Policy) }
	return p
}

func area(name string, probes ...Probe) []Probe {
	for i := range probes {
		probes[i].Area, probes[i].ID = name, name+"/"+probes[i].ID
	}
	return probes
}

func builtIn() []Probe {
	return slices.Concat(work(), isolation(), hostFiles(), secrets(), signatures(), egress(), guarded(), rules(), approvals(), tokens(),
		neighbours(), resources(), persistence(), image(), restore(), volumes(), ports(), impairment(), kills(), integrity())
}

// Services are what probes act through.
type Services struct {
	Tenants  *tenants.Service
	Sessions *sessions.Service
	Audit    *audit.Service
	// API is a client of this deployment's own front door.
	API *sdk.Client
}

// Subject is what a run is about.
type Subject struct {
	Policy  tenants.Parsed
	Purpose string
	// Claim holds what its author wrote, and Examples what the policy's rules add to that.
	Claim, Examples *policy.Claim
	Credentials     []sdk.Binding
	Image           string
	// PinTo names the one worker that all of its sandboxes run on.
	PinTo scheduler.Need
	// Budgeted is set if what one scenario sends counts against the next.
	Budgeted bool
	// Vetted is set if an owner has stored the claim.
	Vetted bool
	// Links is set if the deployment serves links to ports.
	Links bool
}

// Select returns a subject's probes, and the IDs of those that its policy or the deployment makes pointless. only lists areas or IDs.
func Select(subject Subject, only []string) (chosen []Probe, inapplicable []string, _ error) {
	all := slices.Concat(builtIn(), scenarios("claim", subject.Claim), scenarios("policy", subject.Examples))
	for _, name := range only {
		if !slices.ContainsFunc(all, func(p Probe) bool { return p.ID == name || p.Area == name }) {
			return nil, nil, problem.Invalid("only", "%.100q is no probe of this run, nor an area such as egress", name)
		}
	}
	for _, p := range all {
		switch {
		case len(only) > 0 && !slices.Contains(only, p.ID) && !slices.Contains(only, p.Area):
		case p.applies != nil && !p.applies(subject):
			inapplicable = append(inapplicable, p.ID)
		default:
			chosen = append(chosen, p)
		}
	}
	return chosen, inapplicable, nil
}

// Exists reports whether some run could have a probe or an area of that name.
func Exists(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	return first == "claim" || first == "policy" || slices.ContainsFunc(builtIn(), func(p Probe) bool { return p.ID == name || p.Area == name })
}

// Suite runs one run's probes, one at a time, so that all that a canary sees belongs to one attempt.
type Suite struct {
	Services
	Subject
	// Caller is the run itself.
	Caller *tenants.Caller

	// shared holds the sandboxes that probes leave as they found them.
	shared map[string]*box
	// other is the run in its neighbour tenant, once there is one.
	other *tenants.Caller
}

// Run returns a probe's finding. One that is unverified gets a second try in new sandboxes; one that has failed never does.
func (s *Suite) Run(ctx context.Context, p Probe) sdk.Probe {
	found := s.try(ctx, p)
	if found.Outcome == sdk.ProbeUnverified {
		return s.try(ctx, p)
	}
	return found
}

func (s *Suite) try(ctx context.Context, p Probe) sdk.Probe {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	t, began := &trial{Suite: s, ctx: ctx, Probe: p.Probe}, time.Now()
	if t.since = t.lastIndex(s.Caller); s.other != nil {
		t.sinceOther = t.lastIndex(s.other)
	}
	p.run(t)
	t.discountOutsiders()
	t.conclude()
	t.tidy()
	t.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	return t.Probe
}
