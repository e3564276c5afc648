package sdk

import (
	"context"
	"io"
	"iter"
	"net/http"
	"time"
)

// The templates that come with Bulkhead. The last two are built on first use.
const (
	TemplateBase            = "base"
	TemplateCodeInterpreter = "code-interpreter"
	TemplateBrowser         = "browser"
)

// TemplateDefaults are what a session of a template has, unless its create says otherwise.
type TemplateDefaults struct {
	CPUs                float64 `json:"cpus,omitempty" minimum:"0.1" maximum:"256"`
	MemoryMiB           int64   `json:"memory_mib,omitempty" minimum:"128" maximum:"1048576"`
	DiskMiB             int64   `json:"disk_mib,omitempty" minimum:"16" maximum:"65536"`
	Processes           int64   `json:"processes,omitempty" minimum:"32" maximum:"4096"`
	StartCommand        string  `json:"start_command,omitempty" maxLength:"8192" doc:"Runs in the background whenever a sandbox starts without memory"`
	ReadyCommand        string  `json:"ready_command,omitempty" maxLength:"8192" doc:"Is repeated until it exits with 0; only then is the session running"`
	ReadyTimeoutSeconds int64   `json:"ready_timeout_seconds,omitempty" minimum:"1" maximum:"100" doc:"Default: 60"`
}

// TemplateSource says what a template is made from: one of Image, Archive, Dockerfile and SessionID.
type TemplateSource struct {
	Image          string            `json:"image,omitempty" maxLength:"512" doc:"A registry's image, by tag or digest"`
	RegistrySecret string            `json:"registry_secret,omitempty" maxLength:"63" doc:"A secret whose value is user:password, for image or for the Dockerfile's FROM"`
	Archive        string            `json:"archive,omitempty" maxLength:"71" doc:"The digest of an upload: an OCI layout or the output of docker save, as tar"`
	Dockerfile     string            `json:"dockerfile,omitempty" maxLength:"262144"`
	Context        string            `json:"context,omitempty" maxLength:"71" doc:"The digest of an upload: a tar of what COPY reads"`
	Args           map[string]string `json:"args,omitempty" maxProperties:"128" doc:"For ARG. They are recorded, so they are no place for secrets."`
	SessionID      string            `json:"session_id,omitempty" maxLength:"64" doc:"A running session, whose files are taken as they are"`
	Policy         string            `json:"policy,omitempty" maxLength:"128" doc:"The stored policy that the steps run under. Default: no egress"`
	Allow          []string          `json:"allow,omitempty" maxItems:"64" doc:"Presets or hosts, in place of policy. It needs policies:write."`
}

// BuildRequest makes a template, or replaces one if the build succeeds.
type BuildRequest struct {
	Template string `json:"template" minLength:"1" maxLength:"63"`
	TemplateSource
	TemplateDefaults
	NoCache bool `json:"no_cache,omitempty" doc:"Run every step again"`
}

// Template is an image by digest, with defaults.
type Template struct {
	Name    string `json:"name"`
	Shipped bool   `json:"shipped,omitempty" doc:"It comes with Bulkhead"`
	// Image is empty for a shipped template that has not been built yet.
	Image     string         `json:"image,omitempty" doc:"Its digest. Missing until a shipped template's first use."`
	Origin    string         `json:"origin,omitempty" doc:"The registry's image that it is, or was built on, by digest"`
	Signed    bool           `json:"signed,omitempty" doc:"Whether the origin came with cosign signatures. A policy names the keys that count."`
	SizeBytes int64          `json:"size_bytes" doc:"Of its layers as they are stored, without base"`
	User      string         `json:"user,omitempty"`
	Workdir   string         `json:"workdir,omitempty"`
	Marks     []string       `json:"marks,omitempty" doc:"A session's task inherits them"`
	Source    TemplateSource `json:"source"`
	TemplateDefaults
	BuildID   string     `json:"build_id,omitempty"`
	UpdatedAt *time.Time `json:"updated_at,omitempty"`
}

// The values of Build.State.
const (
	BuildRunning   = "running"
	BuildSucceeded = "succeeded"
	BuildFailed    = "failed"
)

// Build is one attempt at making a template.
type Build struct {
	ID         string     `json:"id"`
	Template   string     `json:"template"`
	State      string     `json:"state" doc:"running, succeeded or failed"`
	Error      string     `json:"error,omitempty"`
	Image      string     `json:"image,omitempty" doc:"The digest of what it made"`
	OwnerID    string     `json:"owner_id"`
	CreatedAt  time.Time  `json:"created_at"`
	FinishedAt *time.Time `json:"finished_at,omitempty"`
}

// BuildEvent is a line of a build's stream. The last has the Build.
type BuildEvent struct {
	Type  string   `json:"type" doc:"log, heartbeat, and last end or error"`
	Text  string   `json:"text,omitempty"`
	Build *Build   `json:"build,omitempty"`
	Error *Problem `json:"error,omitempty"`
}

// The values of BuildEvent.Type, beside EventHeartbeat and EventError.
const (
	EventLog = "log"
	EventEnd = "end"
)

// Upload is a tar archive that a build can name for a day.
type Upload struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Prefetch asks workers to fetch a template's image before any session needs it.
type Prefetch struct {
	Workers int    `json:"workers,omitempty" minimum:"1" maximum:"100" doc:"At most this many. Default: 4"`
	Pool    string `json:"pool,omitempty" maxLength:"63"`
}

// Prefetched counts the workers that now hold the image.
type Prefetched struct {
	Workers int `json:"workers"`
}

// Upload stores a build's context or an image's archive.
func (c *Client) Upload(ctx context.Context, archive io.Reader) (*Upload, error) {
	return call[Upload](ctx, c, request{method: http.MethodPost, path: route("/uploads"), body: archive})
}

// StartBuild returns at once. FollowBuild waits for the outcome.
func (c *Client) StartBuild(ctx context.Context, build BuildRequest) (*Build, error) {
	return create[Build](ctx, c, route("/builds"), build)
}

// AwaitBuild writes a build's log from its start, and returns the build once it has
// finished. If it failed, the error is a Problem with CodeBuildFailed.
func (c *Client) AwaitBuild(ctx context.Context, id string, log io.Writer) (*Build, error) {
	events, err := c.openLines(ctx, request{method: http.MethodGet, path: route("/builds/%s/log", id)})
	if err != nil {
		return nil, err
	}
	defer events.close()
	for {
		var event BuildEvent
		switch err := events.next(&event); {
		case err != nil:
			return nil, err
		case event.Error != nil:
			return nil, event.Error
		case event.Build != nil && event.Build.State == BuildFailed:
			return event.Build, &Problem{Status: http.StatusUnprocessableEntity, Code: CodeBuildFailed, Detail: event.Build.Error}
		case event.Build != nil:
			return event.Build, nil
		}
		if _, err := io.WriteString(log, event.Text); err != nil {
			return nil, err
		}
	}
}

// BuildTemplate is StartBuild and FollowBuild.
func (c *Client) BuildTemplate(ctx context.Context, build BuildRequest, log io.Writer) (*Template, error) {
	started, err := c.StartBuild(ctx, build)
	if err == nil {
		_, err = c.AwaitBuild(ctx, started.ID, log)
	}
	if err != nil {
		return nil, err
	}
	return c.GetTemplate(ctx, build.Template)
}

// GetBuild returns one build.
func (c *Client) GetBuild(ctx context.Context, id string) (*Build, error) {
	return get[Build](ctx, c, route("/builds/%s", id))
}

// ListBuilds yields builds, newest first: a template's, or with "" all.
func (c *Client) ListBuilds(ctx context.Context, template string) iter.Seq2[Build, error] {
	return list[Build](ctx, c, route("/builds"), params("template", template))
}

// CancelBuild stops a build. One that has finished is no error.
func (c *Client) CancelBuild(ctx context.Context, id string) error {
	return c.remove(ctx, route("/builds/%s", id))
}

// ListTemplates yields the shipped templates, and then the tenant's own.
func (c *Client) ListTemplates(ctx context.Context) iter.Seq2[Template, error] {
	return list[Template](ctx, c, route("/templates"), nil)
}

// GetTemplate returns a template by name.
func (c *Client) GetTemplate(ctx context.Context, name string) (*Template, error) {
	return get[Template](ctx, c, route("/templates/%s", name))
}

// DeleteTemplate leaves the sessions and snapshots that came from it as they are.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.remove(ctx, route("/templates/%s", name))
}

// PrefetchTemplate returns once the workers have the image.
func (c *Client) PrefetchTemplate(ctx context.Context, name string, prefetch Prefetch) (*Prefetched, error) {
	return call[Prefetched](ctx, c, request{method: http.MethodPost, path: route("/templates/%s/prefetch", name), body: prefetch})
}

// ListPackages streams a template's package list, as CycloneDX JSON.
func (c *Client) ListPackages(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: route("/templates/%s/packages", name)})
}
