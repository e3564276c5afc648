package evidence

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

const (
	// gather lets records build up, so that one transaction serves many.
	gather = 100 * time.Millisecond
	// One turn takes about this much, and then the database is someone else's.
	turnBatches = 500
	turnBytes   = 2 << 20
)

// record is a row of the tree.
type record struct {
	store.Owned
	Position                        int64 `gorm:"primaryKey;autoIncrement:false"`
	Logged                          int64
	Type, SessionID, TaskID, BlobID string
	Leaf, Payload, Content          []byte
}

func (l *Log) wakeSequencer() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// runSequencer gives each tenant one turn a round, so that a flood delays only its own records.
func (l *Log) runSequencer(ctx context.Context) {
	// resting holds the tenants whose last turn failed, so that they delay no other.
	resting := map[string]time.Time{}
	const rest = 5 * time.Second
	var took time.Duration
	for backlog := false; ctx.Err() == nil; {
		if !backlog {
			select {
			case <-l.wake:
				time.Sleep(min(max(gather, 2*took), 10*gather)) // the more tenants are busy, the dearer a round
			case <-time.After(rest): // for what a crash or another server left
			case <-ctx.Done():
			}
		}
		waiting, _ := store.View(ctx, l.DB, store.Platform, func(tx *store.Tx) ([]string, error) {
			return store.Aggregate[pendingBatch, []string](tx, "DISTINCT tenant_id")
		})
		maps.DeleteFunc(resting, func(_ string, since time.Time) bool { return time.Since(since) > rest })
		backlog = false
		began := time.Now()
		for _, tenantID := range slices.DeleteFunc(waiting, func(id string) bool { return !resting[id].IsZero() }) {
			more, err := l.takeTurn(ctx, tenantID)
			if backlog = backlog || more; err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNotFound) {
				l.Log.Error("cannot sequence evidence", "tenant", tenantID, "error", err)
				resting[tenantID] = time.Now()
			}
		}
		took = time.Since(began)
	}
}

// Flush puts all that a tenant has committed so far into its tree.
func (l *Log) Flush(ctx context.Context, tenantID string) error {
	newest := func(clauses ...store.Clause) (string, error) {
		return store.View(ctx, l.DB, store.Tenant(tenantID), func(tx *store.Tx) (string, error) {
			return store.Aggregate[pendingBatch, string](tx, "COALESCE(MAX(id), '')", clauses...)
		})
	}
	last, err := newest()
	for err == nil && last != "" {
		if _, err = l.takeTurn(ctx, tenantID); err == nil {
			last, err = newest(store.Where("id <= ?", last))
		}
	}
	return err
}

// turn is one transaction of the sequencer.
type turn struct {
	*head
	tallies map[string]*tally
	hashes  []tlog.Hash
}

func (l *Log) takeTurn(ctx context.Context, tenantID string) (more bool, err error) {
	err = l.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
		locked, err := l.lockHead(tx)
		if err != nil {
			return err
		}
		var entries []entry
		if entries, more, err = locked.takePending(); len(entries) == 0 || err != nil {
			return err
		}
		t := &turn{head: locked, tallies: map[string]*tally{}}
		t.Logged = max(t.Logged, time.Now().UnixMicro())
		if err := t.add(entries); err != nil {
			return err
		}
		findings, err := raiseFindings(tx, entries)
		tx.OnCommit(func() { l.Bus.Wake(grownTopic, tenantID) })
		return cmp.Or(err, t.add(decodeEntries(Prepare(findings...).encoded)), t.storeTallies(), t.grow(t.hashes))
	})
	return more && err == nil, err
}

func (h *head) takePending() (entries []entry, more bool, err error) {
	type sized struct {
		ID    string
		Bytes int
	}
	waiting, err := store.Aggregate[pendingBatch, []sized](h.tx, "id, LENGTH(drafts) AS bytes", store.OrderBy("id"), store.Limit(turnBatches))
	var taken []string
	for i, bytes := 0, 0; i < len(waiting) && bytes < turnBytes; i++ {
		taken, bytes = append(taken, waiting[i].ID), bytes+waiting[i].Bytes
	}
	if len(taken) == 0 {
		return nil, false, err
	}
	these := store.Where("id IN ?", taken)
	batches, err := store.List[pendingBatch](h.tx, these, store.OrderBy("id"))
	for _, batch := range batches {
		encoded, _ := h.key.Open(batch.ID, batch.Drafts)
		opened := decodeEntries(encoded)
		// One damaged row must not stop the log for good.
		if opened == nil {
			gap := wire.Gap{Cause: wire.GapUnreadable, What: "records that were altered in the database"}
			opened = decodeEntries(Prepare(NewDraft(wire.RecordGap, sdk.OutcomeFailed, gap)).encoded)
		}
		entries = append(entries, opened...)
	}
	_, errDelete := store.Delete[pendingBatch](h.tx, these)
	return entries, len(taken) < len(waiting) || len(taken) == turnBatches, cmp.Or(err, errDelete)
}

const recordColumns = "position, logged, happened, type, source, outcome, session_id, task_id, actor_id, " +
	"destination, secret, policy, blob_id, leaf, payload, content"

// add gives entries their places, and writes them.
func (t *turn) add(entries []entry) error {
	if err := t.loadTallies(entries); err != nil {
		return err
	}
	rows := make([][]any, len(entries))
	for i := range entries {
		e := &entries[i]
		e.index = t.frontier.Size
		leaf := proof.Leaf(e.index, t.count(e), e.kind == sdk.RecordSessionSeal, e.fields)
		var err error
		t.hashes, err = t.frontier.Push(0, tlog.RecordHash(leaf), t.hashes)
		if err == nil && e.blobID != "" {
			_, err = store.Change[blob](t.tx, store.Set{"position": e.index}, store.ByID(e.blobID))
		}
		if err != nil {
			return err
		}
		var content any
		if e.inline != "" {
			content = t.key.Seal(contentLabel(e.index), []byte(e.inline))
		}
		rows[i] = []any{
			// No record happens after it is logged, which is what lets a search skip ahead.
			e.index, t.Logged, min(e.happened, t.Logged), e.kind, e.source, e.outcome, e.sessionID, e.taskID,
			e.actorID, e.destination, e.secret, e.policy, e.blobID, leaf, t.key.Seal(payloadLabel(e.index), []byte(e.payload)), content,
		}
	}
	return store.InsertMany[record](t.tx, recordColumns, rows)
}

func payloadLabel(index int64) string { return "payload " + strconv.FormatInt(index, 10) }
func contentLabel(index int64) string { return "content " + strconv.FormatInt(index, 10) }
