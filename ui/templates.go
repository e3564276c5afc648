package ui

import (
	"cmp"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
)

func (v *visit) templates() templ.Component {
	return v.templatesPage(got(v.Sessions.Templates.List(v.ctx, v.caller, v.paging()))(v), v.latestBuilds(""))
}

func (v *visit) template() templ.Component {
	t := got(v.Sessions.Templates.Get(v.ctx, v.caller, v.id()))(v)
	if v.err != nil {
		return nil
	}
	return v.templatePage(*t, v.latestBuilds(t.Name))
}

func (v *visit) latestBuilds(template string) *sdk.Page[sdk.Build] {
	return got(v.Builds.ListBuilds(v.ctx, v.caller, template, store.Paging{Limit: 8}))(v)
}

func (v *visit) prefetch() templ.Component {
	if request := (sdk.Prefetch{Workers: int(v.between("workers", 1, 100)), Pool: v.field("pool")}); v.valid(request) {
		return prefetched(got(v.Sessions.Templates.Prefetch(v.ctx, v.caller, v.id(), request))(v))
	}
	return nil
}

func (v *visit) deleteTemplate() templ.Component {
	v.ok(v.Sessions.Templates.Delete(v.ctx, v.caller, v.id()))
	return v.then("templates")
}

// unbuilt leaves out base, whose digest is unknown only while there is no worker.
func unbuilt(t sdk.Template) bool { return t.Image == "" && t.Name != sdk.TemplateBase }

func madeFrom(t sdk.Template) string {
	switch s := t.Source; {
	case t.Shipped:
		return "Comes with Bulkhead"
	case s.Dockerfile != "":
		return "A Dockerfile"
	case s.SessionID != "":
		return "A session"
	default:
		return line(cmp.Or(s.Image, "An archive"))
	}
}

func signatures(t sdk.Template) string {
	return either(t.Origin == "", "", either(t.Signed, "yes; a policy names the keys that count", "no"))
}

// sizeOf is empty if the defaults leave all of it to the server.
func sizeOf(d sdk.TemplateDefaults) string {
	var parts []string
	add := func(set bool, words string) {
		if set {
			parts = append(parts, words)
		}
	}
	add(d.CPUs > 0, plural(d.CPUs, "CPU"))
	add(d.MemoryMiB > 0, size(d.MemoryMiB<<20)+" of memory")
	add(d.DiskMiB > 0, size(d.DiskMiB<<20)+" of disk")
	add(d.Processes > 0, figure(d.Processes)+" processes")
	return strings.Join(parts, ", ")
}

func shipped(name string) bool {
	_, is := templates.Shipped(name)
	return is
}
