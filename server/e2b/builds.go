package e2b

import (
	"cmp"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/builds"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// buildNote joins E2B's two calls, the first of which names a build before it can start.
type buildNote struct {
	Names    []string
	Defaults sdk.TemplateDefaults
	// BuildID is the services' own, once it has started.
	BuildID string
}

func (c call) rememberBuild(id string, build buildNote) error {
	return c.remember(note{Kind: noteBuild, ID: id, ExpiresAt: new(store.Now().Add(7 * 24 * time.Hour))}, build)
}

func (c call) findBuild(action string) (build buildNote, _ error) {
	if err := c.caller.Require(action); err != nil {
		return build, err
	}
	found, err := c.recall(noteBuild, c.r.PathValue("build"), &build)
	if !found && err == nil {
		err = problem.NotFound("build")
	}
	return build, err
}

func (c call) requestBuild(asked struct {
	Name                              string
	Tags                              []string
	CPUCount, MemoryMB, MinFreeDiskMb int64
}) (any, error) {
	name, tag, _ := strings.Cut(asked.Name, ":")
	if tag != "" || len(asked.Tags) == 0 {
		asked.Tags = append(asked.Tags, cmp.Or(tag, defaultTag))
	}
	names, err := namesOf(name, asked.Tags)
	build := buildNote{Names: names, Defaults: sdk.TemplateDefaults{CPUs: float64(asked.CPUCount), MemoryMiB: asked.MemoryMB}}
	if asked.MinFreeDiskMb > sessions.DefaultLimits.DiskMiB {
		build.Defaults.DiskMiB = asked.MinFreeDiskMb
	}
	if err := cmp.Or(c.caller.Require(sdk.ActionTemplatesWrite), err, door.Check(build.Defaults)); err != nil {
		return nil, err
	}
	id := ids.New("ebd")
	return map[string]any{"templateID": name, "buildID": id, "names": []string{name}, "aliases": []string{name}, "tags": asked.Tags, "public": false},
		c.rememberBuild(id, build)
}

func (c call) startBuild(asked recipe) (any, error) {
	build, err := c.findBuild(sdk.ActionTemplatesWrite)
	if err != nil {
		return nil, err
	} else if build.BuildID != "" {
		return nil, problem.New(sdk.CodeConflict, "the build has been started already")
	}
	request := sdk.BuildRequest{Template: build.Names[0], TemplateDefaults: build.Defaults, NoCache: asked.forced()}
	request.Policy, request.StartCommand, request.ReadyCommand = c.policyName(), asked.StartCmd, asked.ReadyCmd
	var user string
	if parent := asked.parent(); parent != "" {
		found, err := c.sessions.Templates.Get(c.ctx, c.caller, parent)
		if err != nil {
			return nil, err
		} else if user = found.User; asked.StartCmd+asked.ReadyCmd == "" {
			request.StartCommand, request.ReadyCommand = found.StartCommand, found.ReadyCommand
		}
	}
	var hashes []string
	if request.Dockerfile, hashes, err = asked.dockerfile(user); err != nil {
		return nil, err
	} else if request.Context, err = c.joinUploads(hashes); err != nil {
		return nil, err
	} else if err := door.Check(request); err != nil {
		return nil, err
	}
	started, err := c.builds.StartAs(c.ctx, c.caller, request, build.Names[1:], c.r.PathValue("build"))
	if err != nil {
		return nil, err
	}
	build.BuildID = started.ID
	return nil, c.rememberBuild(c.r.PathValue("build"), build)
}

var buildStates = map[string]string{sdk.BuildRunning: "building", sdk.BuildSucceeded: "ready", sdk.BuildFailed: "error"}

func (c call) buildStatus(none) (any, error) {
	offset, errOffset := c.number("logsOffset", 0)
	build, err := c.findBuild(sdk.ActionPoliciesRead)
	shown := map[string]any{
		"templateID": c.r.PathValue("template"), "buildID": c.r.PathValue("build"), "status": "waiting", "logs": []string{}, "logEntries": []string{},
	}
	if err = cmp.Or(errOffset, err); err != nil || build.BuildID == "" {
		return shown, err
	}
	var log strings.Builder
	page := &builds.LogPage{Text: "to come"}
	for page.Text != "" && !page.Complete {
		if page, err = c.builds.ReadLog(c.ctx, c.caller, build.BuildID, page.Last); err != nil {
			return nil, err
		}
		log.WriteString(page.Text)
	}
	// Clients ask again until they are given no more.
	const atOnce = 1000
	var lines []string
	for line := range strings.Lines(log.String()) {
		if offset--; offset < 0 && len(lines) < atOnce && (page.Complete || strings.HasSuffix(line, "\n")) {
			lines = append(lines, text.Visible(strings.TrimRight(line, "\r\n")))
		}
	}
	if shown["status"] = buildStates[page.State]; page.Error != "" {
		shown["reason"] = map[string]string{"message": page.Error}
	}
	shown["logEntries"], err = showAll(lines, func(line string) (map[string]any, error) {
		return map[string]any{"timestamp": cmp.Or(page.FinishedAt, new(time.Now())), "level": "info", "message": line}, nil
	})
	return shown, err
}
