package sessions

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const maxVolumes = 10_000

// volume is its last saved content. Its writer's sandbox holds whatever is newer.
type volume struct {
	store.Owned
	ID       string `gorm:"primaryKey"`
	Name     string
	SizeMiB  int64 `gorm:"column:size_mib"`
	Customer string
	Marks    []string `gorm:"serializer:json"`
	RedTeam  bool
	Content  part `gorm:"serializer:json"`
	WriterID string
	// SavedLast is set once its writer's end has been saved.
	SavedLast bool
	CreatedAt time.Time
	SavedAt   *time.Time
}

// View implements store.Listed.
func (v volume) View() (string, sdk.Volume) {
	return v.ID, sdk.Volume{
		ID: v.ID, Name: v.Name, SizeMiB: v.SizeMiB, StoredBytes: v.Content.Size, Customer: v.Customer, Marks: v.Marks, RedTeam: v.RedTeam,
		WriterID: v.WriterID, CreatedAt: v.CreatedAt, SavedAt: v.SavedAt,
	}
}

// CreateVolume charges for its whole size, so that saving it never fails over quota.
func (s *Service) CreateVolume(ctx context.Context, caller *tenants.Caller, request sdk.VolumeRequest, idempotencyKey string) (*sdk.Volume, error) {
	if err := cmp.Or(caller.Require(sdk.ActionVolumesWrite), tenants.CheckCustomer("customer", request.Customer)); err != nil {
		return nil, err
	} else if !policy.StoredName.MatchString(request.Name) || ids.Valid(request.Name) {
		return nil, problem.Invalid("name", nameAdvice)
	}
	fresh := &volume{ID: ids.New("vol"), Name: request.Name, SizeMiB: cmp.Or(request.SizeMiB, 1024), Customer: request.Customer, CreatedAt: store.Now()}
	return store.Show(store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*volume, error) {
		if err := tenants.LockActive(tx); err != nil {
			return nil, err
		}
		return store.Once(tx, caller.Attempt(idempotencyKey), fresh.ID, request, func() (*volume, error) {
			if taken, err := store.Count[volume](tx, store.Where("name = ?", fresh.Name)); taken > 0 || err != nil {
				return nil, cmp.Or(err, error(problem.New(sdk.CodeConflict, "there is a volume named %q already", fresh.Name)))
			}
			return fresh, cmp.Or(store.RequireRoom[volume](tx, "volumes", maxVolumes),
				tenants.Charge(tx, fresh.ID, tenants.Holder{IdentityID: caller.ID, Customer: fresh.Customer}, sdk.Quota{}, fresh.SizeMiB<<20),
				store.Insert(tx, fresh), s.Evidence.Append(tx, caller.Deed("volume.create", store.ItemOf(fresh))))
		})
	}))
}

// readVolumes leaves task tokens out, as volumes are the whole tenant's.
func readVolumes(caller *tenants.Caller) string {
	if caller.TaskID != "" {
		return sdk.ActionVolumesWrite
	}
	return sdk.ActionSessionsRead
}

// GetVolume returns a volume by ID or name.
func (s *Service) GetVolume(ctx context.Context, caller *tenants.Caller, idOrName string) (*sdk.Volume, error) {
	return store.Show(tenants.Read(ctx, s.DB, caller, readVolumes(caller), func(tx *store.Tx) (*volume, error) { return findNamed[volume](tx, "volume", idOrName) }))
}

// ListVolumes returns a page of volumes.
func (s *Service) ListVolumes(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.Volume], error) {
	return tenants.Read(ctx, s.DB, caller, readVolumes(caller), func(tx *store.Tx) (*sdk.Page[sdk.Volume], error) { return store.Page[volume](tx, paging) })
}

// DeleteVolume erases a volume that no session has attached.
func (s *Service) DeleteVolume(ctx context.Context, caller *tenants.Caller, idOrName string) error {
	if err := caller.Require(sdk.ActionVolumesWrite); err != nil {
		return err
	}
	err := s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		errLock := tenants.Lock(tx)
		found, err := findNamed[volume](tx, "volume", idOrName)
		if err := cmp.Or(errLock, err); err != nil {
			return err
		}
		user, err := store.Aggregate[session, string](tx, "COALESCE(MIN(id), '')", isLive, store.Where("volumes LIKE ?", "%"+found.ID+"%"))
		if user = cmp.Or(found.WriterID, user); user != "" || err != nil {
			return cmp.Or(err, error(problem.New(sdk.CodeConflict, "the session %s has the volume attached", user)))
		} else if err := s.Tenants.PassDeletion(tx, caller, fmt.Sprintf("erase the volume %s, %s", found.Name, found.ID)); err != nil {
			return err
		}
		_, err = store.Delete[volume](tx, store.ByID(found.ID))
		return cmp.Or(err, tenants.Refund(tx, found.ID), evidence.Drop(tx, 0, found.Content.BlobID), s.Evidence.Append(tx, caller.Deed("volume.delete", store.ItemOf(found))))
	})
	if err == nil {
		_ = s.Evidence.Sweep(context.WithoutCancel(ctx), caller.Scope()) // or else retention does
	}
	return err
}
