package sessions

import (
	"cmp"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Origin is what a session's sandboxes are made from. GORM embeds only what is exported.
type Origin struct {
	// Template is empty for a plain image. Image is a digest, which for base is known once it has been placed.
	Template, Image string
	// ImageID is empty for a base image alone, which Base then names.
	ImageID, Base string
	RunAs         string
	Startup       *sdk.TemplateDefaults `gorm:"serializer:json"`
	Volumes       []attached            `gorm:"serializer:json"`
	// RestoreID is the snapshot that it is starting from, and Restored how much of the last one it got.
	RestoreID, Restored string
}

func (o *Origin) startTime() time.Duration {
	if o.ImageID != "" || o.RestoreID != "" || o.Volumes != nil {
		return wire.StartTimeout + wire.FetchTimeout
	}
	return wire.StartTimeout
}

// vetted is an Origin that has been found fit to start.
type vetted struct {
	snapshot *snapshot
	// near are the workers that have some of it. unfetched is set if none has had its image.
	near      []string
	unfetched bool
}

func (v vetted) requireFetched() error {
	if v.unfetched {
		return problem.New(sdk.CodeNoCapacity, "its image has yet to be fetched")
	}
	return nil
}

// vetOrigin is part of every admission, so that a session starts only from what its policy allows now.
func (s *session) vetOrigin(tx *store.Tx, own *task) (v vetted, _ error) {
	if s.ImageID == "" && s.RestoreID == "" && s.Volumes == nil {
		return v, s.requireBuilt()
	}
	bounding, errBounding := s.boundingLayers(tx, own)
	limits, errLimits := s.limitLayers(tx)
	stack, err := compiled.Stack(append(bounding, limits...))
	if err := cmp.Or(errBounding, errLimits, err); err != nil {
		return v, err
	}
	for _, volume := range s.Volumes {
		if err := stack.CheckVolume(volume.Name, volume.ReadOnly); err != nil {
			return v, problem.New(sdk.CodeForbidden, "%v", err)
		}
	}
	var lineage templates.Lineage
	if s.ImageID != "" {
		image, errImage := templates.FindImage(tx, s.ImageID)
		holders, fetched, err := templates.Holders(tx, s.ImageID)
		if image == nil || err != nil {
			return v, cmp.Or(errImage, err, error(problem.New(sdk.CodeConflict, "its image was removed meanwhile")))
		}
		lineage, v.near, v.unfetched = image.Lineage, holders, !fetched
	}
	if s.RestoreID != "" {
		if v.snapshot, err = s.vetSnapshot(tx); err != nil {
			return v, err
		} else if v.snapshot.SessionID != s.ID {
			lineage.BuiltIn, lineage.Customer = append(lineage.BuiltIn, v.snapshot.Facts.Tier), v.snapshot.Facts.Customer
		}
		if !v.snapshot.Listed {
			v.near = append(v.near, v.snapshot.Facts.WorkerID)
		}
	}
	return v, cmp.Or(s.vetLineage(stack, lineage), s.requireBuilt())
}

func (s *session) vetLineage(stack policy.Stack, lineage templates.Lineage) error {
	tier := s.Need.Tier
	if s.RunPart == PartReference {
		tier = s.Tier
	}
	switch err := stack.CheckImage(tier, lineage.Provenance()); {
	case slices.Contains(lineage.BuiltIn, policy.TierRedTeam) && s.Need.Tier != policy.TierRedTeam:
		return problem.New(sdk.CodeForbidden, "a red-team session has written what it would start from, so it cannot start in another tier")
	case lineage.Customer != "" && lineage.Customer != s.Customer:
		return problem.New(sdk.CodeForbidden, "what it would start from holds another customer's data")
	case err != nil:
		return problem.New(sdk.CodeForbidden, "%v", err)
	default:
		return nil
	}
}

// vetSnapshot applies the kills on the session that a snapshot was taken of.
func (s *session) vetSnapshot(tx *store.Tx) (*snapshot, error) {
	found, err := store.Find[snapshot](tx, "snapshot", s.RestoreID)
	if err != nil {
		return nil, err
	} else if !slices.Equal(found.Facts.Sandbox.Writable, s.Sandbox.Writable) {
		return nil, problem.New(sdk.CodeForbidden, "the policy's sandbox.writable is %q, and the files were saved under %q", s.Sandbox.Writable, found.Facts.Sandbox.Writable)
	}
	origin, errOrigin := store.Get[session](tx, store.ByID(found.SessionID))
	held, err := store.Maybe[kill](tx, isLatched, store.Where("(scope = ? AND target = ?) OR id IN (SELECT kill_id FROM kill_hits WHERE tenant_id = ? AND session_id = ?)",
		sdk.KillSession, found.SessionID, tx.TenantID(), found.SessionID))
	if err := cmp.Or(errOrigin, err); err != nil {
		return nil, err
	} else if held != nil {
		return nil, problem.New(sdk.CodeSessionQuarantined, "the kill %s holds the snapshot's session until a person lifts it", held.ID)
	}
	origin.WorkerID = "" // the snapshot is on none
	return found, requireUnlatched(tx, origin)
}

func (s *session) requireBuilt() error {
	if s.Image == "" && s.Template != sdk.TemplateBase {
		return problem.New(sdk.CodeNoCapacity, "the template %s is being built", s.Template)
	}
	return nil
}

// bindShipped gives a queued session its template's image, if that has been built by now.
func (s *session) bindShipped(tx *store.Tx) error {
	if s.requireBuilt() == nil {
		return nil
	}
	_, image, err := templates.Find(tx, s.Template)
	if image != nil {
		s.ImageID, s.Image = image.ID, image.Digest
	}
	return err
}

// lockSiblings comes before the lock on a task that may inherit marks. That would change its
// other sessions, and their reports lock them first and the task second.
func lockSiblings(tx *store.Tx, taskID string, mayInherit bool) (err error) {
	if mayInherit && ids.Valid(taskID) {
		_, err = store.List[session](tx, append(affectedBy(tx.TenantID(), tenants.Affected{TaskID: taskID}), store.OrderBy("id"), store.ForUpdate)...)
	}
	return err
}

// inherit puts the marks of what a session starts from on its task.
func (s *Service) inherit(tx *store.Tx, own *task, row *session, marks []string) error {
	had := len(own.Marks)
	if own.Marks = union(own.Marks, marks); len(own.Marks) == had || (own.follows(row) && row.State == sdk.StateStarting) {
		return nil // or the task is yet to be stored
	}
	return cmp.Or(store.Write(tx, own, "marks"), s.RulesChanged(tx, tenants.Affected{TaskID: own.ID}))
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (s *session) describeOrigin(tx *store.Tx, g *granted) error {
	if g.image = (wire.Image{Base: s.Base}); s.ImageID != "" {
		image, err := store.Get[templates.Image](tx, store.ByID(s.ImageID))
		if err != nil {
			return err
		}
		g.image = image.Wire()
	}
	if s.RestoreID == "" {
		return nil
	}
	from, err := store.Get[snapshot](tx, store.ByID(s.RestoreID))
	if err == nil {
		g.restore = &wire.Restore{SnapshotID: from.ID, Memory: s.Restored == sdk.RestoredMemory, Names: from.Names}
	}
	return err
}

// settleOrigin lets go of what a session that now runs has started from.
func (s *Service) settleOrigin(tx *store.Tx, row *session) (err error) {
	if row.ImageID != "" {
		err = templates.Fetched(tx, row.ImageID, row.WorkerID)
	}
	if row.RestoreID == "" {
		return err
	}
	row.RestoreID = ""
	return cmp.Or(err, store.Write(tx, row, "restore_id"), s.dropPause(tx, row))
}
