package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
)

const (
	// A tag is a template of its own, named with this before the tag.
	tagMark    = "--"
	defaultTag = "default"
	// interpreterID is what E2B's code interpreter asks for.
	interpreterID = "code-interpreter-v1"
)

func templateName(id string) string {
	name, tag, _ := strings.Cut(id, ":")
	if name == interpreterID {
		name = sdk.TemplateCodeInterpreter
	}
	return tagged(name, tag)
}

func tagged(name, tag string) string {
	if tag == "" || tag == defaultTag {
		return name
	}
	return name + tagMark + tag
}

func templateID(name string) string { return strings.Replace(name, tagMark, ":", 1) }

func (d *Door) templateRoutes() {
	route(d, "POST /v3/templates", http.StatusAccepted, call.requestBuild)
	route(d, "GET /templates/{template}/files/{hash}", http.StatusCreated, call.findUpload)
	d.handle("PUT /uploads/{hash}", func(r *http.Request) (string, error) {
		return d.redeemTicket(r.Context(), noteUpload+r.PathValue("hash"), r.URL.Query().Get("ticket"))
	}, call.upload)
	route(d, "POST /v2/templates/{template}/builds/{build}", http.StatusAccepted, call.startBuild)
	route(d, "GET /templates/{template}/builds/{build}/status", http.StatusOK, call.buildStatus)
	route(d, "GET /templates", http.StatusOK, call.listTemplates)
	route(d, "DELETE /templates/{template}", http.StatusNoContent, call.deleteTemplate)
	route(d, "POST /templates/tags", http.StatusCreated, call.assignTags)
	route(d, "DELETE /templates/tags", http.StatusNoContent, call.removeTags)
	// As two patterns, these would overlap.
	route(d, "GET /templates/{first}/{second}", http.StatusOK, func(c call, _ none) (any, error) {
		if first, second := c.r.PathValue("first"), c.r.PathValue("second"); first == "aliases" {
			return c.findAlias(second)
		} else if second == "tags" {
			return c.listTags(first)
		}
		return nil, problem.NotFound("route")
	})
	route(d, "PATCH /v2/templates/{template}", http.StatusOK, func(c call, asked struct{ Public bool }) (any, error) {
		if asked.Public {
			return nil, unsupported("public", "nothing crosses tenants, so push the image to a registry")
		}
		_, err := c.family(c.r.PathValue("template"))
		return map[string]any{"names": []string{c.r.PathValue("template")}}, err
	})
}

// findSource takes a template before a snapshot of the same name.
func (c call) findSource(id string) (template, snapshot string, err error) {
	if id == sdk.TemplateBase {
		return id, "", nil
	} else if _, err = c.sessions.Templates.Get(c.ctx, c.caller, templateName(id)); !sdk.HasCode(err, sdk.CodeNotFound) {
		return templateName(id), "", err
	}
	found, err := c.sessions.GetSnapshot(c.ctx, c.caller, strings.TrimSuffix(id, ":"+defaultTag))
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return "", "", problem.New(sdk.CodeNotFound, "there is no template or snapshot %.100q", id)
	} else if err != nil {
		return "", "", err
	}
	return "", found.ID, nil
}

func (c call) allTemplates() ([]sdk.Template, error) {
	return gather(func(paging store.Paging) (*sdk.Page[sdk.Template], error) {
		return c.sessions.Templates.List(c.ctx, c.caller, paging)
	})
}

// family is a template under all of its tags, or under the one that the ID names.
func (c call) family(id string) ([]sdk.Template, error) {
	all, err := c.allTemplates()
	all = slices.DeleteFunc(all, func(t sdk.Template) bool { return t.Name != templateName(id) && !strings.HasPrefix(t.Name, id+tagMark) })
	if len(all) == 0 && err == nil {
		err = problem.NotFound("template")
	}
	return all, err
}

func (c call) findAlias(id string) (any, error) {
	_, err := c.family(id)
	return map[string]any{"templateID": id, "public": false}, err
}

func (c call) listTemplates(none) (any, error) {
	all, err := c.allTemplates()
	if err != nil {
		return nil, err
	}
	return showAll(all, func(t sdk.Template) (map[string]any, error) {
		id, usual := templateID(t.Name), sessions.DefaultLimits
		return map[string]any{
			"templateID": id, "buildID": t.BuildID, "aliases": []string{id}, "names": []string{id}, "public": false, "envdVersion": envdVersion,
			"cpuCount": cpuCount(cmp.Or(t.CPUs, usual.CPUs)), "memoryMB": cmp.Or(t.MemoryMiB, usual.MemoryMiB), "diskSizeMB": cmp.Or(t.DiskMiB, usual.DiskMiB),
			"createdAt": t.UpdatedAt, "updatedAt": t.UpdatedAt,
		}, nil
	})
}

// deleteTemplate is how E2B deletes snapshots too.
func (c call) deleteTemplate(none) (any, error) {
	id := c.r.PathValue("template")
	family, err := c.family(id)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return nil, c.sessions.DeleteSnapshot(c.ctx, c.caller, strings.TrimSuffix(id, ":"+defaultTag))
	}
	for i := 0; i < len(family) && err == nil; i++ {
		err = c.sessions.Templates.Delete(c.ctx, c.caller, family[i].Name)
	}
	return nil, err
}

func (c call) listTags(id string) (any, error) {
	family, err := c.family(id)
	if err != nil {
		return nil, err
	}
	return showAll(family, func(t sdk.Template) (map[string]any, error) {
		_, tag, _ := strings.Cut(t.Name, tagMark)
		return map[string]any{"tag": cmp.Or(tag, defaultTag), "buildID": t.BuildID, "createdAt": t.UpdatedAt}, nil
	})
}

// namesOf returns a template's name under each of the tags.
func namesOf(id string, tags []string) (names []string, _ error) {
	name, _, _ := strings.Cut(id, ":")
	if strings.Contains(name+"-", tagMark) || len(tags) == 0 || len(tags) > 32 {
		return nil, problem.Invalid("name", "must not hold %s or end in -, and takes from 1 to 32 tags", tagMark)
	}
	for _, tag := range tags {
		names = append(names, tagged(name, tag))
	}
	return names, templates.CheckNames(names...)
}

func (c call) assignTags(asked struct {
	Target string
	Tags   []string
}) (any, error) {
	names, err := namesOf(asked.Target, asked.Tags)
	if err != nil {
		return nil, err
	}
	buildID, err := c.sessions.Templates.Copy(c.ctx, c.caller, templateName(asked.Target), names)
	return map[string]any{"buildID": buildID, "tags": asked.Tags}, err
}

func (c call) removeTags(asked struct {
	Name string
	Tags []string
}) (any, error) {
	names, err := namesOf(asked.Name, asked.Tags)
	for i := 0; i < len(names) && err == nil; i++ {
		err = c.sessions.Templates.Delete(c.ctx, c.caller, names[i])
	}
	return nil, err
}
