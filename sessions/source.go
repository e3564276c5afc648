package sessions

import (
	"cmp"
	"context"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// source is what a create names to start from. All of it is nil for base.
type source struct {
	image    *templates.Image
	defaults sdk.TemplateDefaults
	snapshot *snapshot
	// origin is the session that the snapshot was taken of.
	origin *session
}

// findSource may ask a registry, or wait for a build, so it comes before the admission.
func (s *Service) findSource(ctx context.Context, caller *tenants.Caller, e *entry) (err error) {
	request := &e.request
	switch named := slices.DeleteFunc([]string{request.Template, request.Image, request.Snapshot}, func(name string) bool { return name == "" }); {
	case len(named) > 1:
		return problem.Invalid("template", "give only one of template, image and snapshot")
	case request.RegistrySecret != "" && request.Image == "":
		return problem.Invalid("registry_secret", "is only for image")
	case request.Snapshot != "":
		return s.findSnapshotSource(ctx, caller, e)
	case request.Image != "":
		pull := templates.Pull{Reference: request.Image, Secret: request.RegistrySecret}
		if pull.Under, err = store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (policy.Stack, error) { return e.stackAhead(tx, caller) }); err == nil {
			e.image, err = s.Templates.Resolve(ctx, caller, pull)
		}
		return err
	}
	if request.Template = cmp.Or(request.Template, sdk.TemplateBase); request.Template == sdk.TemplateBase {
		return nil
	} else if err := s.findTemplate(ctx, caller, e); e.image != nil || err != nil {
		return err
	}
	wait, err := s.BuildShipped(ctx, caller, request.Template)
	if err != nil || request.QueueSeconds > 0 {
		return err
	}
	return cmp.Or(wait(ctx), s.findTemplate(ctx, caller, e))
}

func (s *Service) findTemplate(ctx context.Context, caller *tenants.Caller, e *entry) error {
	found, err := store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (found *templates.Template, err error) {
		found, e.image, err = templates.Find(tx, e.request.Template)
		return found, err
	})
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return problem.Invalid("template", "there is no template %.100q", e.request.Template)
	} else if err == nil {
		e.defaults = found.Defaults
	}
	return err
}

// stackAhead is the policy that a session would get, as far as that bounds which registry is asked.
func (e *entry) stackAhead(tx *store.Tx, caller *tenants.Caller) (stack policy.Stack, err error) {
	own := &task{}
	if id := cmp.Or(e.request.TaskID, caller.TaskID); id != "" {
		if own, err = findTask(tx, caller, id); err != nil {
			return nil, err
		}
	}
	under := &session{Policy: own.Policy, PolicyRevision: own.PolicyRevision}
	if own.Policy == "" && caller.TaskID == "" {
		if e.asked.inline != nil {
			return policy.Stack{{Name: "of the request", Policy: e.asked.inline.Policy}}, nil
		}
		current, err := own.pin(tx, caller, cmp.Or(e.asked.name, tenants.DefaultPolicy))
		if err != nil {
			return nil, err
		}
		under.Policy, under.PolicyRevision = current.Name, current.Number
	}
	layers, errLayers := under.grantingLayers(tx)
	stack, err = compiled.Stack(layers)
	return stack, cmp.Or(errLayers, err)
}

func (s *Service) findSnapshotSource(ctx context.Context, caller *tenants.Caller, e *entry) error {
	found, origin, err := s.findSnapshot(ctx, caller, sdk.ActionFilesRead, e.request.Snapshot)
	if sdk.HasCode(err, sdk.CodeNotFound) {
		return problem.Invalid("snapshot", "there is no snapshot %.100q", e.request.Snapshot)
	} else if err != nil {
		return err
	}
	return cmp.Or(found.mayStart(caller), e.startFrom(caller, found, origin))
}

// startFrom fills in what a snapshot settles, and refuses a request for anything else.
func (e *entry) startFrom(caller *tenants.Caller, from *snapshot, origin *session) error {
	r, was := &e.request, from.Facts
	e.snapshot, e.origin = from, origin
	e.defaults = *cmp.Or(origin.Startup, &sdk.TemplateDefaults{})
	e.defaults.CPUs, e.defaults.MemoryMiB = float64(was.Limits.MilliCPUs)/1000, was.Limits.MemoryMiB
	e.defaults.DiskMiB, e.defaults.Processes = was.Limits.DiskMiB, was.Limits.Processes
	if cmp.Or(r.TaskID, caller.TaskID) == "" && e.asked.inline == nil {
		e.asked.name = cmp.Or(e.asked.name, origin.Policy)
	}
	for field, differs := range map[string]bool{
		"sandbox.root": r.Sandbox.Root && !was.Sandbox.Root, "user": cmp.Or(r.User, origin.RunAs) != origin.RunAs, "volumes": len(r.Volumes) > 0,
		"cpus": r.CPUs != 0 && r.CPUs != e.defaults.CPUs, "memory_mib": r.MemoryMiB != 0 && r.MemoryMiB != was.Limits.MemoryMiB,
		"disk_mib": r.DiskMiB != 0 && r.DiskMiB != was.Limits.DiskMiB, "processes": r.Processes != 0 && r.Processes != was.Limits.Processes,
	} {
		if differs && from.hasMemory() {
			return problem.Invalid(field, "cannot differ from the snapshot's, whose processes run on; take one with disk_only")
		}
	}
	if r.DiskMiB != 0 && r.DiskMiB < was.Limits.DiskMiB {
		return problem.Invalid("disk_mib", "cannot be less than the snapshot's, %d", was.Limits.DiskMiB)
	} else if len(r.Sandbox.Writable) > 0 && !slices.Equal(r.Sandbox.Writable, was.Sandbox.Writable) {
		return problem.Invalid("sandbox.writable", "cannot differ from the snapshot's, %q", was.Sandbox.Writable)
	}
	r.User, r.Sandbox.Writable, r.Sandbox.Root = cmp.Or(r.User, origin.RunAs), was.Sandbox.Writable, r.Sandbox.Root || (was.Sandbox.Root && from.hasMemory())
	return mayCreate(caller, *r)
}

// newSession returns a row with the source's defaults.
func (e *entry) newSession() (*session, error) {
	r, d := &e.request, e.defaults
	r.CPUs, r.MemoryMiB, r.DiskMiB, r.Processes = cmp.Or(r.CPUs, d.CPUs), cmp.Or(r.MemoryMiB, d.MemoryMiB), cmp.Or(r.DiskMiB, d.DiskMiB), cmp.Or(r.Processes, d.Processes)
	row, err := newSession(*r)
	if err != nil {
		return nil, err
	}
	customer := ""
	if row.Template = r.Template; e.snapshot != nil {
		row.Template, row.Image, row.ImageID, row.Base = e.origin.Template, e.origin.Image, e.origin.ImageID, e.origin.Base
		row.RestoreID, customer = e.snapshot.ID, e.snapshot.Facts.Customer
	} else if e.image != nil {
		row.Image, row.ImageID, customer = e.image.Digest, e.image.ID, e.image.Lineage.Customer
	}
	if r.TaskID == "" {
		r.Customer = cmp.Or(r.Customer, customer)
	}
	if d.StartCommand != "" || d.ReadyCommand != "" {
		row.Startup = &sdk.TemplateDefaults{StartCommand: d.StartCommand, ReadyCommand: d.ReadyCommand, ReadyTimeoutSeconds: d.ReadyTimeoutSeconds}
	}
	return row, nil
}

func (s source) marks() []string {
	if s.snapshot != nil {
		return s.snapshot.Facts.Marks
	}
	return cmp.Or(s.image, &templates.Image{}).Lineage.Marks
}

// allowRootUser gives sandbox.root to a session whose commands run as root, as most images' do.
func (s source) allowRootUser(caller *tenants.Caller, row *session, stack policy.Stack) error {
	needed := row.RunAs != "" && templates.IsRoot(row.RunAs)
	if row.RunAs == "" && s.image != nil {
		needed = templates.IsRoot(s.image.Config.User)
	} else if row.RunAs == "" && s.snapshot != nil {
		needed = s.snapshot.Facts.RootUser
	}
	if !needed || row.Sandbox.Root {
		return nil
	} else if !caller.Can(sdk.ActionSessionsRoot) || slices.ContainsFunc(stack, func(layer policy.Layer) bool { return !layer.Policy.Sandbox.Root }) {
		return problem.New(sdk.CodeForbidden, "its commands would run as root, which takes sandbox.root in the policy and the action %s; or give another user, such as 1000", sdk.ActionSessionsRoot)
	}
	row.Sandbox.Root = true
	return nil
}

// inheritLimits keeps a copy from shedding what was taken from its original. Under another policy, a gate is passed instead.
func (s source) inheritLimits(tx *store.Tx, own *task, row *session) (narrowings []tenants.Parsed, _ error) {
	if s.snapshot == nil || s.snapshot.Facts.TaskPolicy != own.Policy {
		return nil, nil
	}
	offline, errOffline := store.Count[session](tx, store.ByID(s.origin.ID), store.Where("offline"))
	stored, err := tenants.Narrowings(tx, s.origin.ID)
	for _, narrowing := range stored {
		parsed, failed := tenants.ParseLimit("narrow", []byte(narrowing.Canonical))
		narrowings, err = append(narrowings, parsed), cmp.Or(err, failed)
	}
	row.Offline = offline > 0
	return narrowings, cmp.Or(errOffline, err)
}
