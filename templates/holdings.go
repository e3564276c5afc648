package templates

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/scheduler"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
	"github.com/bulkhead-sandbox/bulkhead/wire/tunnel"
)

// grantTime is how long a worker that has been asked for an image may fetch it.
const grantTime = 2 * wire.FetchTimeout

// holding is a worker's right to fetch an image, and a hint that it has it still.
type holding struct {
	store.Owned
	ImageID   string `gorm:"primaryKey"`
	WorkerID  string `gorm:"primaryKey"`
	GrantedAt time.Time
	Fetched   bool
}

func ofImage(id string) store.Clause { return store.Where("image_id = ?", id) }

// Grant lets a worker fetch an image's layers and its login.
func Grant(tx *store.Tx, imageID, workerID string) error {
	return store.Upsert(tx, &holding{ImageID: imageID, WorkerID: workerID, GrantedAt: store.Now()}, store.Set{"granted_at": store.Now()})
}

// Fetched notes that it has.
func Fetched(tx *store.Tx, imageID, workerID string) error {
	_, err := store.Change[holding](tx, store.Set{"fetched": true}, ofImage(imageID), store.Where("worker_id = ? AND NOT fetched", workerID))
	return err
}

// Holders are the workers that have had an image lately, or are fetching it. It also says whether any has finished.
func Holders(tx *store.Tx, imageID string) (workerIDs []string, fetched bool, _ error) {
	rows, err := store.List[holding](tx, ofImage(imageID), store.Where("granted_at > ?", store.Now().Add(-unusedTime)), store.OrderBy("granted_at DESC"), store.Limit(100))
	for _, row := range rows {
		workerIDs, fetched = append(workerIDs, row.WorkerID), fetched || row.Fetched
	}
	return workerIDs, fetched, err
}

func granted[Result any](ctx context.Context, s *Service, workerID, tenantID, imageID string, use func(*store.Tx, *Image) (Result, error)) (none Result, _ error) {
	refusal := wire.Errorf(wire.CodeForbidden, "this worker has not been asked for that image")
	if !ids.Valid(tenantID) || !ids.Valid(imageID) {
		return none, refusal
	}
	return store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (Result, error) {
		grants, errGrants := store.Count[holding](tx, ofImage(imageID), scheduler.OnWorker(workerID), store.Where("granted_at > ?", store.Now().Add(-grantTime)))
		image, err := FindImage(tx, imageID)
		if grants == 0 || image == nil {
			return none, cmp.Or(errGrants, err, error(refusal))
		}
		return use(tx, image)
	})
}

// Login returns what a worker needs to pull an image.
func (s *Service) Login(ctx context.Context, workerID string, request wire.LoginRequest) (wire.Login, error) {
	return granted(ctx, s, workerID, request.TenantID, request.ImageID, func(tx *store.Tx, image *Image) (wire.Login, error) {
		repository, _, _ := strings.Cut(image.Lineage.Origin, "@")
		return s.login(tx, image.Lineage.Secret, repository)
	})
}

// OpenLayer streams a layer that was uploaded or built.
func (s *Service) OpenLayer(ctx context.Context, workerID, tenantID, imageID, blobID string) (_ io.ReadCloser, size int64, _ error) {
	size, err := granted(ctx, s, workerID, tenantID, imageID, func(_ *store.Tx, image *Image) (int64, error) {
		if i := slices.IndexFunc(image.Layers, func(layer wire.ImageLayer) bool { return layer.BlobID == blobID }); i >= 0 {
			return image.Layers[i].Size, nil
		}
		return 0, wire.Errorf(wire.CodeForbidden, "that is no layer of the image")
	})
	if err != nil {
		return nil, 0, err
	}
	content, err := s.Evidence.OpenBlob(ctx, tenantID, blobID)
	return content, size, err
}

// workersFor keeps what red-team sessions have built, and what they have not, on workers of its own kind.
func (s *Service) workersFor(ctx context.Context, tenantID string, image *Image, prefetch sdk.Prefetch) ([]string, error) {
	return store.Commit(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (chosen []string, err error) {
		tiers := scheduler.OrdinaryTiers
		if slices.Contains(image.Lineage.BuiltIn, policy.TierRedTeam) {
			tiers = []string{policy.TierRedTeam}
		}
		holders, _, errHolders := Holders(tx, image.ID)
		for i := 0; i < len(tiers) && chosen == nil; i++ {
			chosen, err = scheduler.Serving(tx, scheduler.Need{Tier: tiers[i], Pool: prefetch.Pool}, prefetch.Workers, holders)
		}
		for i := 0; i < len(chosen) && image.ID != ""; i++ {
			err = cmp.Or(err, Grant(tx, image.ID, chosen[i]))
		}
		if chosen == nil {
			err = cmp.Or(err, error(problem.New(sdk.CodeNoCapacity, "no worker is connected that could fetch the image")))
		}
		return chosen, cmp.Or(errHolders, err)
	})
}

func (s *Service) fetchOn(ctx context.Context, workerID, tenantID string, image *Image, list bool) (packages []wire.Package, _ error) {
	worker, err := s.Scheduler.Reach(ctx, workerID, tunnel.Data)
	if err == nil {
		err = worker.Call(ctx, http.MethodPost, "/fetch", wire.Fetch{TenantID: tenantID, Image: image.Wire(), Packages: list}, &packages)
	}
	if reported, ok := errors.AsType[*wire.Error](err); ok {
		return nil, problem.New(reported.Code, "%s", reported.Message)
	} else if err != nil {
		return nil, cmp.Or(context.Cause(ctx), error(problem.New(sdk.CodeWorkerUnavailable, "the link to a worker broke while it fetched the image")))
	}
	return packages, s.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error { return Fetched(tx, image.ID, workerID) })
}

// Fetch has workers unpack an image, and returns how many have. It fails only if none has.
func (s *Service) Fetch(ctx context.Context, tenantID string, image *Image, prefetch sdk.Prefetch) (int, error) {
	workerIDs, err := s.workersFor(ctx, tenantID, image, prefetch)
	var fetches errgroup.Group
	var fetched atomic.Int32
	for _, workerID := range workerIDs {
		fetches.Go(func() error {
			_, err := s.fetchOn(ctx, workerID, tenantID, image, false)
			if err == nil {
				fetched.Add(1)
			}
			return err
		})
	}
	if failed := fetches.Wait(); fetched.Load() == 0 {
		return 0, cmp.Or(err, failed)
	}
	return int(fetched.Load()), nil
}

func (s *Service) builtImage(ctx context.Context, caller *tenants.Caller, action, name string) (*Image, error) {
	return tenants.Read(ctx, s.DB, caller, action, func(tx *store.Tx) (*Image, error) {
		_, image, err := Find(tx, name)
		if err == nil && image == nil && name != sdk.TemplateBase {
			err = problem.New(sdk.CodeConflict, "%s is built when it is first used, which it has not been", name)
		}
		return cmp.Or(image, &Image{}), err
	})
}

// Prefetch is Fetch for a template.
func (s *Service) Prefetch(ctx context.Context, caller *tenants.Caller, name string, prefetch sdk.Prefetch) (*sdk.Prefetched, error) {
	image, err := s.builtImage(ctx, caller, sdk.ActionTemplatesWrite, name)
	if err := cmp.Or(err, tenants.CheckLine("pool", prefetch.Pool)); err != nil {
		return nil, err
	}
	prefetch.Workers = cmp.Or(prefetch.Workers, 4)
	workers, err := s.Fetch(ctx, caller.TenantID, image, prefetch)
	return &sdk.Prefetched{Workers: workers}, err
}
