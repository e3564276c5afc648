package templates

import (
	"cmp"
	"context"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// CheckNames fails unless a tenant can give each to a template.
func CheckNames(names ...string) error {
	for _, name := range names {
		if _, shipped := Shipped(name); shipped {
			return problem.Invalid("template", "%s comes with Bulkhead; choose another name, and build FROM it", name)
		} else if !policy.StoredName.MatchString(name) {
			return problem.Invalid("template", "must be at most 63 letters, digits and - _ . that start with a letter or a digit")
		}
	}
	return nil
}

// PutAs is Put under each of the names.
func (s *Service) PutAs(tx *store.Tx, caller *tenants.Caller, buildID string, request sdk.BuildRequest, image *Image, names []string) error {
	for _, request.Template = range names {
		if err := s.Put(tx, caller, buildID, request, image); err != nil {
			return err
		}
	}
	return nil
}

// Copy gives a template, as it is now, further names. It returns the ID of its build.
func (s *Service) Copy(ctx context.Context, caller *tenants.Caller, name string, names []string) (buildID string, _ error) {
	if err := cmp.Or(caller.Require(sdk.ActionTemplatesWrite), CheckNames(name), CheckNames(names...)); err != nil {
		return "", err
	}
	return store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (string, error) {
		errLock := tenants.LockActive(tx)
		found, image, err := Find(tx, name)
		if err := cmp.Or(errLock, err); err != nil {
			return "", err
		}
		return found.BuildID, s.PutAs(tx, caller, found.BuildID, sdk.BuildRequest{TemplateSource: found.Source, TemplateDefaults: found.Defaults}, image, names)
	})
}
