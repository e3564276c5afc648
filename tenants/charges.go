package tenants

import (
	"cmp"
	"math"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// charge is room that a snapshot, a volume, an image or an upload takes, under that one's ID.
type charge struct {
	store.Owned
	ID string `gorm:"primaryKey"`
	Holder
	Bytes int64
}

// StateBytes adds up what counts against a quota's max_state_bytes.
func StateBytes(tx *store.Tx, quota Applied) (int64, error) {
	return store.Aggregate[charge, int64](tx, "COALESCE(SUM(bytes), 0)", quota.Covers())
}

// RoomForState is how many more bytes would fit now. It fails if that is less than wanted.
func RoomForState(tx *store.Tx, holder Holder, budget sdk.Quota, wanted int64) (room int64, _ error) {
	quotas, err := QuotasFor(tx, holder, budget)
	room = math.MaxInt64 - 1
	for _, quota := range quotas {
		if quota.MaxStateBytes != nil {
			used, failed := StateBytes(tx, quota)
			room, err = min(room, *quota.MaxStateBytes-used), cmp.Or(err, failed, Check(quota, "max_state_bytes", quota.MaxStateBytes, used, wanted, 0))
		}
	}
	return room, err
}

// Charge takes room. The tenant must be locked.
func Charge(tx *store.Tx, id string, holder Holder, budget sdk.Quota, bytes int64) error {
	if _, err := RoomForState(tx, holder, budget, bytes); err != nil {
		return err
	}
	return store.Insert(tx, &charge{ID: id, Holder: holder, Bytes: bytes})
}

// Refund gives it back, if it was taken.
func Refund(tx *store.Tx, id string) error {
	_, err := store.Delete[charge](tx, store.ByID(id))
	return err
}
