package templates

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const maxTemplates = 10_000

// Template is a name for an image, with defaults.
type Template struct {
	store.Owned
	ID                     string `gorm:"primaryKey"`
	Name, ImageID, BuildID string
	Source                 sdk.TemplateSource   `gorm:"serializer:json"`
	Defaults               sdk.TemplateDefaults `gorm:"serializer:json"`
	UpdatedAt              time.Time
}

func named(name string) store.Clause { return store.Where("name = ?", name) }

// Find returns a template and its image. For base, and for a shipped one that is still to be built, the image is nil.
func Find(tx *store.Tx, name string) (found *Template, _ *Image, err error) {
	if policy.StoredName.MatchString(name) && name != sdk.TemplateBase {
		found, err = store.Maybe[Template](tx, named(name))
	}
	// What was built from an earlier version's recipe is built again.
	if recipe, shipped := Shipped(name); shipped && (found == nil || found.Source.Dockerfile != recipe.Dockerfile) {
		return &Template{Name: name, Source: recipe.TemplateSource, Defaults: recipe.TemplateDefaults}, nil, err
	} else if found == nil {
		return nil, nil, cmp.Or(err, error(problem.NotFound("template")))
	} else if shipped {
		found.Defaults = recipe.TemplateDefaults
	}
	image, err := store.Get[Image](tx, store.ByID(found.ImageID))
	return found, image, err
}

// DigestOn is that of the image that a template's sessions run on a kind of worker, or empty if there is none yet.
func DigestOn(tx *store.Tx, name string, ground scheduler.Ground) (string, error) {
	_, image, err := Find(tx, name)
	if name == sdk.TemplateBase {
		return ground.Image, err
	} else if sdk.HasCode(err, sdk.CodeNotFound) {
		err = nil
	}
	return cmp.Or(image, &Image{}).Digest, err
}

func show(tx *store.Tx, name string) (*sdk.Template, error) {
	found, image, err := Find(tx, name)
	if err != nil {
		return nil, err
	}
	shown := &sdk.Template{Name: name, Source: found.Source, TemplateDefaults: found.Defaults, BuildID: found.BuildID}
	if _, shown.Shipped = Shipped(name); name == sdk.TemplateBase {
		ground, _ := AnyGround(tx, policy.TierDevelopment) // with no worker, it is not known
		shown.Image, shown.User, shown.Workdir = ground.Image, ground.Base.User, ground.Base.WorkingDir
	} else if image != nil {
		shown.Image, shown.User, shown.Workdir, shown.UpdatedAt = image.Digest, image.Config.User, image.Config.WorkingDir, &found.UpdatedAt
		shown.Origin, shown.Signed, shown.Marks = image.Lineage.Origin, image.Lineage.Signatures != nil, image.Lineage.Marks
		for _, layer := range image.Layers {
			shown.SizeBytes += layer.Size
		}
	}
	return shown, nil
}

// AnyGround is a kind of worker that serves the tenant in a tier.
func AnyGround(tx *store.Tx, tier string) (scheduler.Ground, error) {
	grounds, err := scheduler.Grounds(tx, scheduler.Need{Tier: tier})
	if len(grounds) == 0 || grounds[0].Image == "" {
		return scheduler.Ground{}, cmp.Or(err, error(problem.New(sdk.CodeNoCapacity, "no worker is connected and taking sessions")))
	}
	return grounds[0], err
}

// Get returns one template.
func (s *Service) Get(ctx context.Context, caller *tenants.Caller, name string) (*sdk.Template, error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*sdk.Template, error) {
		shown, err := show(tx, name)
		return forCaller(caller, shown), err
	})
}

// forCaller keeps how a template is made from a task token, which is for using one.
func forCaller(caller *tenants.Caller, shown *sdk.Template) *sdk.Template {
	if shown != nil && caller.TaskID != "" {
		shown.Source = sdk.TemplateSource{}
	}
	return shown
}

// List returns a page of the tenant's templates. The shipped ones come on top of the first.
func (s *Service) List(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Template], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionSessionsRead, func(tx *store.Tx) (*sdk.Page[sdk.Template], error) {
		page, err := store.PageOf(tx, paging, func(row *Template) (string, *sdk.Template, error) {
			shown, err := show(tx, row.Name)
			return row.ID, forCaller(caller, shown), err
		}, store.Where("name NOT IN ?", shippedNames))
		for i := 0; i < len(shippedNames) && paging.Cursor == "" && err == nil; i++ {
			var shown *sdk.Template
			if shown, err = show(tx, shippedNames[i]); err == nil {
				page.Items = slices.Insert(page.Items, i, *forCaller(caller, shown))
			}
		}
		return page, err
	})
}

// Put makes a build's image the template's. The tenant must be locked.
func (s *Service) Put(tx *store.Tx, caller *tenants.Caller, buildID string, request sdk.BuildRequest, image *Image) error {
	old, errOld := store.Maybe[Template](tx, named(request.Template))
	_, errDelete := store.Delete[Template](tx, named(request.Template))
	kept, err := Reuse(tx, image.ID)
	if kept == nil {
		return cmp.Or(errOld, errDelete, err, error(problem.New(sdk.CodeConflict, "its image was removed meanwhile")))
	}
	deed := caller.Deed("template.put", map[string]any{"name": request.Template, "build_id": buildID, "origin": image.Lineage.Origin, "defaults": request.TemplateDefaults})
	deed.Image = image.Digest
	return cmp.Or(errOld, errDelete, err, store.RequireRoom[Template](tx, "templates", maxTemplates), s.Evidence.Append(tx, deed), store.Insert(tx, &Template{
		ID: cmp.Or(old, &Template{ID: ids.New("tpl")}).ID, Name: request.Template, ImageID: image.ID, BuildID: buildID,
		Source: request.TemplateSource, Defaults: request.TemplateDefaults, UpdatedAt: store.Now(),
	}))
}

// Delete also lets go of the steps that the template was built in. A shipped one is built anew when it is next used.
func (s *Service) Delete(ctx context.Context, caller *tenants.Caller, name string) error {
	if err := caller.Require(sdk.ActionTemplatesWrite); err != nil {
		return err
	}
	err := s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		_, image, err := Find(tx, name)
		if err := cmp.Or(errLock, err); err != nil {
			return err
		} else if image == nil {
			return problem.New(sdk.CodeConflict, "%s comes with Bulkhead, and the tenant stores nothing of it", name)
		} else if err := s.PassDeletion(tx, caller, fmt.Sprintf("delete the template %s, %s", name, image.Digest)); err != nil {
			return err
		}
		deed := caller.Deed("template.delete", map[string]string{"name": name})
		deed.Image = image.Digest
		for image != nil && err == nil {
			_, errKeep := store.Change[Image](tx, store.Set{"keep_until": store.Now()}, store.ByID(image.ID))
			image, err = FindImage(tx, image.ParentID)
			err = cmp.Or(errKeep, err)
		}
		_, errDelete := store.Delete[Template](tx, named(name))
		return cmp.Or(err, errDelete, s.Evidence.Append(tx, deed))
	})
	if err == nil {
		err = s.collectImages(context.WithoutCancel(ctx), caller.Scope())
	}
	return err
}
