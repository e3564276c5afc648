package sessions

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// CreateOn is Create for a step of a build, on an image that no template names yet.
func (s *Service) CreateOn(ctx context.Context, caller *tenants.Caller, image *templates.Image, request sdk.SessionRequest) (*sdk.Session, error) {
	e, err := newEntry(caller, request)
	if err != nil {
		return nil, err
	}
	e.image, e.asked.rootUnasked = image, false
	return s.create(ctx, caller, e, request, store.Attempt{})
}

// PolicyOf returns what a create's session would be under, as far as that bounds its images.
func (s *Service) PolicyOf(ctx context.Context, caller *tenants.Caller, request sdk.SessionRequest) (policy.Stack, error) {
	e, err := newEntry(caller, request)
	if err != nil {
		return nil, err
	}
	return store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (policy.Stack, error) { return e.stackAhead(tx, caller) })
}

// PassLayer fails unless a running session's files may leave it as a layer. In a template, no gate of its policy holds them any more.
func (s *Service) PassLayer(ctx context.Context, caller *tenants.Caller, sessionID, template string) error {
	row, err := s.find(ctx, caller, sdk.ActionFilesRead, sessionID)
	if err != nil {
		return err
	} else if err := row.requireRunning(); err != nil {
		return err
	}
	return s.DB.Update(ctx, row.scope(), func(tx *store.Tx) error {
		return s.pass(tx, caller, row, outlet(nil, "make the template "+template+" of all its files, whatever they then hold"))
	})
}

// AddLayer makes an image of a session's own and what it has changed, once PassLayer has allowed that. derive names and configures it.
func (s *Service) AddLayer(ctx context.Context, caller *tenants.Caller, sessionID string, derive func(parent *templates.Image) *templates.Image) (*templates.Image, error) {
	row, err := s.find(ctx, caller, sdk.ActionFilesRead, sessionID)
	if err != nil {
		return nil, err
	} else if err := row.requireRunning(); err != nil {
		return nil, err
	}
	c, err := s.capture(ctx, row, wire.Capture{Parts: []string{wire.PartLayer}})
	defer s.discard(ctx, row.TenantID, c.parts)
	if err != nil {
		return nil, err
	}
	return store.Commit(ctx, s.DB, row.scope(), func(tx *store.Tx) (*templates.Image, error) {
		errLock := tenants.LockActive(tx)
		current, errRow := store.Get[session](tx, store.ByID(row.ID))
		own, errTask := store.Get[task](tx, store.ByID(row.TaskID))
		parent, err := s.imageOf(tx, row)
		if err := cmp.Or(errLock, errRow, errTask, err); err != nil {
			return nil, err
		} else if current.QuarantinedAt != nil {
			return nil, current.requireRunning()
		}
		image := derive(parent)
		if !row.Platform {
			image.Lineage.BuiltIn, image.Lineage.Marks = union(image.Lineage.BuiltIn, []string{row.Need.Tier}), union(image.Lineage.Marks, own.Marks)
			image.Lineage.Customer = row.Customer
		}
		taken := sdk.Transfer{FileCall: sdk.FileCall{Path: "/", Archive: true}, Direction: sdk.DirectionOut, Digest: c.parts[0].Digest, Size: c.parts[0].Size}
		deed := row.deed(caller, sdk.RecordFileTransfer, taken)
		deed.Outcome = sdk.OutcomeSucceeded
		image, err = s.Templates.Add(tx, row.Holder, image, c.parts[0].staged())
		return image, cmp.Or(err, s.Evidence.Append(tx, deed))
	})
}

func (s *Service) imageOf(tx *store.Tx, row *session) (*templates.Image, error) {
	if row.ImageID != "" {
		return store.Get[templates.Image](tx, store.ByID(row.ImageID))
	}
	ground, err := scheduler.GroundOf(tx, row.WorkerID)
	if ground.Image = row.Base; err != nil {
		return nil, err
	}
	return s.Templates.OnBase(tx, ground)
}
