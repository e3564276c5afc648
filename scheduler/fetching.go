package scheduler

import (
	"cmp"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// Serving returns up to most of the connected workers that could take a session with that need. Those of prefer come first.
func Serving(tx *store.Tx, need Need, most int, prefer []string) (workerIDs []string, _ error) {
	serving, err := need.serving(tx)
	if err != nil {
		return nil, err
	}
	apart := store.Where("reserved_sessions = 0 OR red_team = ?", need.Tier == policy.TierRedTeam)
	for _, among := range []store.Clause{store.Where("id IN ?", append(prefer, "")), store.Where("id NOT IN ?", append(prefer, ""))} {
		found, failed := store.Aggregate[worker, []string](tx, "id", serving, atWork(), connected, unlatched, apart, among, roomiest, store.Limit(most))
		workerIDs, err = append(workerIDs, found...), cmp.Or(err, failed)
	}
	return slices.Clip(workerIDs[:min(len(workerIDs), most)]), err
}

// WithBase returns any connected worker whose base image has the digest, or "".
func WithBase(tx *store.Tx, digest string) (string, error) {
	found, err := store.Maybe[worker](tx, store.Where("image = ? AND lease_expires_at > ?", digest, store.Now()), connected, store.OrderBy("RANDOM()"))
	return cmp.Or(found, &worker{}).ID, err
}
