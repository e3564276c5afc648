package ui

import (
	"cmp"
	"slices"
	"time"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func (v *visit) builds() templ.Component {
	return v.buildsPage(got(v.Builds.ListBuilds(v.ctx, v.caller, v.field("template"), v.paging()))(v))
}

func (v *visit) build() templ.Component {
	log := got(v.Builds.ReadLog(v.ctx, v.caller, v.id(), 0))(v)
	if v.err != nil {
		return nil
	}
	return v.buildPage(log)
}

// laterLog returns what was logged after the cursor, and what will ask for the next.
func (v *visit) laterLog() templ.Component {
	log := got(v.Builds.ReadLog(v.ctx, v.caller, v.id(), v.number("cursor")))(v)
	if v.err != nil {
		return nil
	} else if log.Text == "" && !log.Complete {
		v.w.Header().Set("HX-Reswap", "none")
	}
	return v.moreLog(log)
}

func (v *visit) cancelBuild() templ.Component {
	v.ok(v.Builds.Cancel(v.ctx, v.caller, v.id()))
	return v.then()
}

// sourceKind names the form that a source is given in.
func sourceKind(s sdk.TemplateSource) string {
	return cmp.Or(either(s.Image != "", "image", ""), either(s.Archive != "", "archive", ""), either(s.SessionID != "", "session", "dockerfile"))
}

// newBuild fills the form from an earlier build, or else from the template that is to be built again.
func (v *visit) newBuild() templ.Component {
	if !v.ok(v.caller.Require(sdk.ActionTemplatesWrite)) {
		return nil
	}
	var request sdk.BuildRequest
	if id := v.field("retry"); id != "" {
		request = v.requestOf(got(v.Builds.GetBuild(v.ctx, v.caller, id))(v))
	} else if name := v.field("template"); name != "" {
		t := got(v.Sessions.Templates.Get(v.ctx, v.caller, name))(v)
		request = sdk.BuildRequest{Template: t.Name, TemplateSource: t.Source, TemplateDefaults: t.TemplateDefaults}
	}
	request.SessionID = cmp.Or(v.field("session_id"), request.SessionID)
	from := cmp.Or(v.field("from"), sourceKind(request.TemplateSource))
	if !slices.Contains([]string{"dockerfile", "image", "archive", "session"}, from) {
		v.ok(problem.Invalid("from", "must be dockerfile, image, archive or session"))
	}
	return v.newBuildPage(from, request, v.lastBuildOf(request.Template))
}

// requestOf reads what a build was asked for from the evidence, which alone keeps that of one that failed.
func (v *visit) requestOf(b *sdk.Build) sdk.BuildRequest {
	filter := sdk.RecordFilter{Types: []string{"template.build"}, Outcome: sdk.OutcomeAllowed, Since: b.CreatedAt.Add(-time.Second)}
	for _, record := range got(v.Audit.Search(v.ctx, v.caller, filter, v.paging()))(v).Items {
		if asked := render.Detail[render.Build](record); asked.ID == b.ID {
			return asked.Request
		}
	}
	return sdk.BuildRequest{Template: b.Template}
}

// lastBuildOf is the build that made a template, and empty if there is no such template.
func (v *visit) lastBuildOf(name string) string {
	t, err := v.Sessions.Templates.Get(v.ctx, v.caller, name)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return ""
	}
	return got(t, err)(v).BuildID
}

func (v *visit) startBuild() templ.Component {
	request := sdk.BuildRequest{
		Template: v.field("template"), NoCache: v.field("no_cache") != "",
		TemplateSource: sdk.TemplateSource{
			Image: v.field("image"), RegistrySecret: v.field("registry_secret"), SessionID: v.field("session_id"),
			Context: v.field("context"), Args: v.pairs("args"), Policy: v.field("policy"), Allow: v.words("allow"),
		},
		TemplateDefaults: sdk.TemplateDefaults{
			CPUs: v.decimal("cpus"), MemoryMiB: v.number("memory_mib"), DiskMiB: v.number("disk_mib"), Processes: v.number("processes"),
			StartCommand: document(v.field("start_command")), ReadyCommand: document(v.field("ready_command")), ReadyTimeoutSeconds: v.number("ready_timeout_seconds"),
		},
	}
	if request.Dockerfile = v.document("dockerfile"); request.Dockerfile == "" && v.r.PostForm.Has("dockerfile") {
		v.ok(problem.Invalid("dockerfile", "is empty; it needs at least a FROM"))
	}
	if !v.ok(v.caller.Require(sdk.ActionTemplatesWrite)) || !v.valid(request) || !v.unchanged(v.lastBuildOf(request.Template)) {
		return nil
	}
	if v.upload != nil {
		field, digest := "archive_file", &request.Archive
		if request.Dockerfile != "" {
			field, digest = "context_file", &request.Context
		}
		if file := v.file(field); v.err == nil {
			*digest = got(v.Sessions.Templates.Upload(v.ctx, v.caller, file))(v).Digest
		}
	}
	if v.err != nil {
		return nil
	}
	return v.then("builds", got(v.Builds.Start(v.ctx, v.caller, request, ""))(v).ID)
}

func buildTime(b sdk.Build) string {
	if b.FinishedAt == nil {
		return ""
	}
	return span(b.FinishedAt.Sub(b.CreatedAt))
}
