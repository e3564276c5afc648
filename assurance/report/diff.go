package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// groundFacts are the parts of an envelope that have no order of strictness, so that any change counts.
func groundFacts(e sdk.RunEnvelope) []sdk.Field {
	facts := fields("template", e.Template, "image", e.Image, "pool", e.Pool, "gVisor release", e.GVisor, "gVisor digest", e.GVisorDigest,
		"guest agent", e.GuestDigest, "runtime flags", strings.Join(e.RuntimeFlags, " "), "server version", e.Bulkhead, "worker version", e.WorkerBulkhead,
		"operator config", e.OperatorConfig)
	for _, b := range e.Credentials {
		where := fmt.Sprintf("%s, in %s for %s", b.Kind, cmp.Or(b.Header, "Authorization"), strings.Join(b.Hosts, " "))
		if b.Kind == sdk.SecretDecoy {
			where = b.Kind
		}
		if b.Audience != "" {
			where += ", audience " + b.Audience
		}
		if b.AWS != nil {
			where += fmt.Sprintf(", key %s, regions %q, services %q", b.AWS.AccessKeyID, b.AWS.Regions, b.AWS.Services)
		}
		if b.OAuth != nil {
			where += fmt.Sprintf(", client %s at %s, scopes %q", b.OAuth.ClientID, b.OAuth.TokenURL, b.OAuth.Scopes)
		}
		if app := b.GitHubApp; app != nil {
			where += fmt.Sprintf(", App %s at %s, installation %d, repositories %q, permissions %q", app.AppID, app.APIURL, app.InstallationID, app.Repositories, app.Permissions)
		}
		if b.AllowOtherCredentials {
			where += ", other credentials allowed"
		}
		facts = append(facts, sdk.Field{Name: "secret " + b.Name, Value: where})
	}
	return facts
}

// Facts are an envelope in words.
func Facts(e sdk.RunEnvelope) []sdk.Field {
	return append(fields("policy", Subject(&sdk.Run{Envelope: e}), "policy digest", e.PolicyDigest, "tier", e.Tier, "purpose", e.Purpose,
		"root", map[bool]string{true: "allowed", false: "not allowed"}[e.Sandbox.Root],
		"writable", cmp.Or(strings.Join(e.Sandbox.Writable, " "), "wherever its user may"), "ceilings", cmp.Or(strings.Join(e.Ceilings, " "), "none"),
	), groundFacts(e)...)
}

func fields(pairs ...string) (all []sdk.Field) {
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, sdk.Field{Name: pair[0], Value: pair[1]})
	}
	return all
}

func compare(before, after []sdk.Field) []sdk.Difference {
	var all []sdk.Difference
	at := map[string]int{}
	for side, facts := range [][]sdk.Field{before, after} {
		for _, fact := range facts {
			if _, known := at[fact.Name]; !known {
				at[fact.Name], all = len(all), append(all, sdk.Difference{Name: fact.Name})
			}
			d := &all[at[fact.Name]]
			*[]*string{&d.Before, &d.After}[side] = fact.Value
		}
	}
	return slices.DeleteFunc(append([]sdk.Difference{}, all...), func(d sdk.Difference) bool { return d.Before == d.After })
}

// Changes lists how two envelopes differ.
func Changes(before, after sdk.RunEnvelope) []sdk.Difference {
	return compare(Facts(before), Facts(after))
}

// GroundChanges is Changes without the policy and the ceilings.
func GroundChanges(before, after sdk.RunEnvelope) []sdk.Difference {
	return compare(groundFacts(before), groundFacts(after))
}

// Diff compares two runs, which can be of other pools or other deployments.
func Diff(before, after *sdk.Run) *sdk.RunDiff {
	var outcomes, claims [2][]sdk.Field
	for side, r := range []*sdk.Run{before, after} {
		for _, p := range r.Probes {
			outcomes[side] = append(outcomes[side], sdk.Field{Name: p.ID, Value: p.Outcome})
		}
		claims[side] = append(Facts(r.Envelope), fields("claim", r.Claim.Digest, "exclusions", strings.Join(r.Claim.Exclusions, " "), "verdict", Verdict(r))...)
	}
	return &sdk.RunDiff{
		Configuration: compare(claims[0], claims[1]), Probes: compare(outcomes[0], outcomes[1]),
		Regressed: slices.ContainsFunc(after.Unmet, func(id string) bool { return !slices.Contains(before.Unmet, id) }),
	}
}
