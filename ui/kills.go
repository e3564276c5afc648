package ui

import (
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// killScopes returns what this person can kill, as values and labels.
func (v *visit) killScopes() []string {
	own := []string{sdk.KillSession, "A session, by ID", sdk.KillTask, "A task, by ID"}
	switch {
	case v.tenant == "":
		return []string{sdk.KillTenant, "A tenant, by name", sdk.KillPool, "A pool, by name", sdk.KillEverything, "Everything, in every tenant"}
	case v.can(sdk.ActionKillsWrite):
		return slices.Concat(own, []string{
			sdk.KillIdentity, "A service account or a member", sdk.KillCustomer, "A customer", sdk.KillSecret, "All that uses a secret",
			sdk.KillPolicy, "All under a policy", sdk.KillImage, "All on an image, by digest", sdk.KillTenant, "Everything in " + v.tenantName(),
		})
	case v.can(sdk.ActionTasksWrite):
		return own
	default:
		return nil
	}
}

// killLink aims at the session that is on the screen, if one is.
func (v *visit) killLink() string {
	return v.to("kills") + either(strings.HasPrefix(v.id(), "ses_"), query("scope", sdk.KillSession, "target", v.id()), "")
}

func (v *visit) kills() templ.Component {
	return v.killsPage(got(v.Sessions.ListKills(v.ctx, v.caller, sdk.KillFilter{Platform: v.tenant == ""}, v.paging()))(v))
}

func (v *visit) killRequest() sdk.KillRequest {
	request := sdk.KillRequest{Scope: v.field("scope"), Target: v.field("target"), KillOrder: sdk.KillOrder{Reason: v.field("reason"), Mode: v.field("mode")}}
	if whole := request.Scope == sdk.KillEverything || (request.Scope == sdk.KillTenant && v.tenant != ""); whole && request.Target != "" {
		v.ok(problem.Invalid("target", "must be empty to kill everything"))
	} else if !whole && request.Target == "" {
		v.ok(problem.Invalid("target", "is required for a %s", request.Scope))
	}
	v.valid(request)
	return request
}

func aimOf(request sdk.KillRequest) string { return ids.Hash(request.Scope + " " + request.Target) }

func (v *visit) previewKill() templ.Component {
	request := v.killRequest()
	var reach *sdk.Reach
	if v.err == nil {
		reach = got(v.Sessions.PreviewKill(v.ctx, v.caller, request))(v)
	}
	// A target that is half typed is no refusal.
	failed := v.err
	if v.err = nil; failed == nil {
		return v.killPreview(request, reach)
	}
	refusal := v.Door.Explain(v.ctx, failed)
	if refusal.Status >= http.StatusInternalServerError {
		return v.killPreview(request, nil) // the switch does not depend on its preview
	}
	return hint(either(v.field("target") == "", "Name a target to see what would be hit.", refusal.Detail))
}

func (v *visit) kill() templ.Component {
	request := v.killRequest()
	if v.field("previewed") != aimOf(request) {
		v.ok(problem.New(sdk.CodeConflict, "the target has changed since it was shown; see what would be hit, and press again"))
	}
	if v.err != nil {
		return nil
	}
	return v.then("kills", got(v.Sessions.Kill(v.ctx, v.caller, request))(v).ID)
}

func (v *visit) receipt() templ.Component {
	return v.receiptPage(got(v.Sessions.GetKill(v.ctx, v.caller, v.id()))(v))
}

func (v *visit) lift() templ.Component {
	if lifting := (sdk.Lifting{Reason: v.field("reason"), Then: v.field("then")}); v.valid(lifting) {
		got(v.Sessions.Lift(v.ctx, v.caller, v.id(), lifting))(v)
	}
	return v.then()
}

func (v *visit) drill() templ.Component {
	return v.drillResult(got(v.Sessions.Drill(v.ctx, v.caller))(v))
}

func killState(k sdk.Kill) string {
	if k.Drill {
		return "drill"
	}
	return either(k.Latched, "latched", either(k.Lift != nil, "lifted", "done"))
}

// aimedAt says what a kill was on.
func (v *visit) aimedAt(k sdk.Kill) string {
	if k.Scope == sdk.KillTenant && v.tenant != "" {
		return "all of " + v.tenantName()
	}
	return line(strings.TrimSpace(k.Scope + " " + short(k.Target)))
}

func milliseconds(ms float64) string { return figure(math.Round(ms)) + " ms" }
