package evidence

import (
	"cmp"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/store"
)

// tally counts a session's or a task's records. A partial export is selected by
// columns that the tree does not cover, and is signed for this count.
type tally struct {
	store.Owned
	ID      string `gorm:"primaryKey"`
	Records int64
	// SealedCount keeps the database alone from lowering Records.
	SealedCount []byte
	// Image and Policy are those that a session started under.
	Image, Policy string

	altered bool
}

func (t *tally) label() string { return fmt.Sprintf("tally %s %d", t.ID, t.Records) }

func (h *head) tally(id string) (*tally, error) {
	stored, err := store.Maybe[tally](h.tx, store.ByID(id))
	if stored == nil {
		return &tally{ID: id}, err
	}
	mark, _ := h.key.Open(stored.label(), stored.SealedCount)
	stored.altered = len(mark) == 0
	return stored, nil
}

// count counts a record, and returns its place among its session's, or 0.
func (t *turn) count(e *entry) (sequence int64, err error) {
	for _, id := range []string{e.taskID, e.sessionID} {
		if id != "" && t.tallies[id] == nil {
			if t.tallies[id], err = t.tally(id); err != nil {
				return 0, err
			}
		}
		if id != "" {
			t.tallies[id].Records++
		}
	}
	if own := t.tallies[e.sessionID]; own != nil {
		sequence, own.Image, own.Policy = own.Records, cmp.Or(own.Image, e.image), cmp.Or(own.Policy, e.policy)
	}
	return sequence, nil
}

func (t *turn) storeTallies() (err error) {
	for _, own := range t.tallies {
		if own.SealedCount = nil; !own.altered {
			own.SealedCount = t.key.Seal(own.label(), []byte{1})
		}
		err = cmp.Or(err, store.Upsert(t.tx, own,
			store.Set{"records": own.Records, "sealed_count": own.SealedCount, "image": own.Image, "policy": own.Policy}))
	}
	return err
}
