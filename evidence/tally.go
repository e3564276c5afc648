package evidence

import (
	"cmp"
	"fmt"
	"slices"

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
	return h.checked(stored), nil
}

func (h *head) checked(stored *tally) *tally {
	mark, _ := h.key.Open(stored.label(), stored.SealedCount)
	stored.altered = len(mark) == 0
	return stored
}

// loadTallies reads those that the entries count in, together.
func (t *turn) loadTallies(entries []entry) error {
	var wanted []string
	for i := range entries {
		for _, id := range []string{entries[i].taskID, entries[i].sessionID} {
			if id != "" && t.tallies[id] == nil {
				wanted, t.tallies[id] = append(wanted, id), &tally{ID: id}
			}
		}
	}
	for some := range slices.Chunk(wanted, 100) {
		stored, err := store.List[tally](t.tx, store.Where("id IN ?", some))
		if err != nil {
			return err
		}
		for i := range stored {
			t.tallies[stored[i].ID] = t.checked(&stored[i])
		}
	}
	return nil
}

// count counts a record, and returns its place among its session's, or 0.
func (t *turn) count(e *entry) (sequence int64) {
	for _, id := range []string{e.taskID, e.sessionID} {
		if id != "" {
			t.tallies[id].Records++
		}
	}
	if own := t.tallies[e.sessionID]; own != nil {
		sequence, own.Image, own.Policy = own.Records, cmp.Or(own.Image, e.image), cmp.Or(own.Policy, e.policy)
	}
	return sequence
}

func (t *turn) storeTallies() (err error) {
	var fresh [][]any
	for _, own := range t.tallies {
		isNew := own.SealedCount == nil && !own.altered
		if own.SealedCount = nil; !own.altered {
			own.SealedCount = t.key.Seal(own.label(), []byte{1})
		}
		if isNew {
			fresh = append(fresh, []any{own.ID, own.Records, own.SealedCount, own.Image, own.Policy})
		} else {
			err = cmp.Or(err, store.Write(t.tx, own, "records", "sealed_count", "image", "policy"))
		}
	}
	return cmp.Or(err, store.InsertMany[tally](t.tx, "id, records, sealed_count, image, policy", fresh))
}
