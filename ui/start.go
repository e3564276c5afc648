package ui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/a-h/templ"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

// lifetimes are seconds and their labels.
var lifetimes = []string{"", "15 minutes", "3600", "An hour", "28800", "8 hours", "86400", "A day"}

func (v *visit) newSession() templ.Component {
	if !v.ok(v.caller.Require(sdk.ActionSessionsCreate)) {
		return nil
	}
	var choices []string
	switch v.field("from") {
	case "":
		for _, t := range got(v.Sessions.Templates.List(v.ctx, v.caller, everything))(v).Items {
			choices = append(choices, t.Name, t.Name+either(unbuilt(t), " (built on first use)", ""))
		}
		choices = including(choices, v.field("template"))
	case "snapshot":
		for _, n := range got(v.Sessions.ListSnapshots(v.ctx, v.caller, "", everything))(v).Items {
			if v.mayStartFrom(n) {
				choices = append(choices, n.ID, snapshotName(n)+", "+relative(n.CreatedAt))
			}
		}
		choices = including(choices, v.field("snapshot"))
	case "image":
	default:
		v.ok(problem.Invalid("from", "must be image or snapshot, or empty for a template"))
	}
	return v.newSessionPage(choices)
}

// including adds a value to a list of values and labels that stops short of it.
func including(pairs []string, value string) []string {
	if value == "" || slices.Contains(pairs, value) {
		return pairs
	}
	return append(pairs, value, line(value))
}

func (v *visit) policyChoices(none, chosen string) []string {
	pairs := []string{"", none}
	for _, p := range v.storedPolicies() {
		pairs = append(pairs, p.Name, p.Name)
	}
	return including(pairs, chosen)
}

func (v *visit) startSession() templ.Component {
	request := sdk.SessionRequest{
		Template: v.field("template"), Image: v.field("image"), RegistrySecret: v.field("registry_secret"), Snapshot: v.field("snapshot"),
		Purpose: v.field("purpose"), Customer: v.field("customer"), Policy: v.field("policy"), User: v.field("user"), Volumes: v.attachments(),
		CPUs: v.decimal("cpus"), MemoryMiB: v.number("memory_mib"), DiskMiB: v.number("disk_mib"),
		TimeoutSeconds: v.number("timeout_seconds"), IdleTimeoutSeconds: v.number("idle_timeout_seconds"), QueueSeconds: v.number("queue_seconds"),
		TaskID: v.field("task_id"), Processes: v.number("processes"), OutputMiB: v.number("output_mib"), Pool: v.field("pool"), PoolLabels: v.pairs("pool_labels"),
		Env: v.pairs("env"), Labels: v.pairs("labels"), Allow: v.words("allow"), PolicyDocument: v.document("policy_document"), Narrow: v.document("narrow"),
		Sandbox: sdk.SandboxSettings{Root: v.field("root") != "", Writable: either(v.field("writable") == "", nil, linesOf(v.field("writable")))},
	}
	if request.IdleTimeoutSeconds > 0 {
		request.OnIdle = sdk.OnIdlePause
	}
	if cmp.Or(request.Template, request.Image, request.Snapshot) == "" {
		v.ok(problem.Invalid("template", "give one of template, image and snapshot"))
	}
	if !v.valid(request) {
		return nil
	}
	// A browser would give up on the form before a first build is done. Create explains a name that is wrong.
	if t, err := v.Sessions.Templates.Get(v.ctx, v.caller, request.Template); err == nil && unbuilt(*t) {
		request.QueueSeconds = cmp.Or(request.QueueSeconds, 60*60)
	}
	return v.then("sessions", got(v.Sessions.Create(v.ctx, v.caller, request, ""))(v).ID)
}

func (v *visit) attachments() (all []sdk.Attachment) {
	for _, word := range v.words("volumes") {
		rest, readOnly := strings.CutSuffix(word, ":ro")
		name, path, _ := strings.Cut(rest, ":")
		if name == "" || path == "" {
			v.ok(problem.Invalid("volumes", "%.100q must be name:/path, or name:/path:ro", word))
		}
		all = append(all, sdk.Attachment{Name: name, Path: path, ReadOnly: readOnly})
	}
	return all
}
