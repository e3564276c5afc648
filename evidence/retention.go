package evidence

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

const (
	// sweepRows is how many records one transaction erases.
	sweepRows = 1000
	// sweepsAtOnce is how many of those a tenant gets before the next has its turn.
	sweepsAtOnce = 50
	maxHolds     = 1000
)

// hold has no cascade from its tenant, so a tenant under one cannot be deleted.
type hold struct {
	store.Owned
	ID                        string `gorm:"primaryKey"`
	SessionID, TaskID, Reason string
	CreatedBy                 string
	CreatedAt                 time.Time
}

// View implements store.Listed.
func (h hold) View() (string, sdk.Hold) {
	return h.ID, sdk.Hold{
		ID: h.ID, HoldRequest: sdk.HoldRequest{SessionID: h.SessionID, TaskID: h.TaskID, Reason: h.Reason},
		CreatedBy: h.CreatedBy, CreatedAt: h.CreatedAt,
	}
}

func (h hold) covers(row erasable) bool {
	return cmp.Or(h.SessionID, row.SessionID) == row.SessionID && cmp.Or(h.TaskID, row.TaskID) == row.TaskID
}

// PlaceHold stops erasure. One that is under way finishes first.
func (l *Log) PlaceHold(tx *store.Tx, attempt store.Attempt, request sdk.HoldRequest) (*sdk.Hold, error) {
	if _, err := l.lockHead(tx); err != nil {
		return nil, err
	}
	fresh := &hold{ID: ids.New("hld"), SessionID: request.SessionID, TaskID: request.TaskID, Reason: request.Reason, CreatedBy: attempt.CallerID}
	return store.Show(store.Once(tx, attempt, fresh.ID, request, func() (*hold, error) {
		return fresh, cmp.Or(store.RequireRoom[hold](tx, "holds", maxHolds), store.Insert(tx, fresh))
	}))
}

// ListHolds returns a page of the holds in force.
func ListHolds(tx *store.Tx, paging store.Paging) (*sdk.Page[sdk.Hold], error) {
	return store.Page[hold](tx, paging)
}

// RequireNoHold fails if any of the tenant's evidence is held.
func RequireNoHold(tx *store.Tx) error {
	held, err := store.Count[hold](tx)
	if err == nil && held > 0 {
		return problem.New(sdk.CodeConflict, "the tenant's evidence is under a legal hold, which one of its owners must release first")
	}
	return err
}

// Held reports whether a hold covers a session.
func Held(tx *store.Tx, sessionID, taskID string) (bool, error) {
	holds, err := store.List[hold](tx, store.Where("session_id IN ('', ?)", sessionID))
	return slices.ContainsFunc(holds, func(h hold) bool { return h.covers(erasable{SessionID: sessionID, TaskID: taskID}) }), err
}

// ReleaseHold makes retention start over, since it has passed what was held.
func (l *Log) ReleaseHold(tx *store.Tx, id string) (*sdk.Hold, error) {
	h, err := l.lockHead(tx)
	if err != nil {
		return nil, err
	}
	found, err := store.Find[hold](tx, "hold", id)
	if err != nil {
		return nil, err
	}
	h.Swept = 0
	_, err = store.Delete[hold](tx, store.ByID(id))
	return store.Show(found, cmp.Or(err, store.Write(tx, &h.logRow, "swept")))
}

func (l *Log) retentionOf(row logRow) time.Duration {
	return cmp.Or(time.Duration(row.RetentionSeconds)*time.Second, l.Retention)
}

// GetRetention returns the retention in force.
func (l *Log) GetRetention(tx *store.Tx) (*sdk.Retention, error) {
	row, err := store.Maybe[logRow](tx)
	return &sdk.Retention{Seconds: sdk.Seconds(l.retentionOf(*cmp.Or(row, &logRow{})))}, err
}

// SetRetention takes 0 for the operator's default.
func (l *Log) SetRetention(tx *store.Tx, seconds int64) (*sdk.Retention, error) {
	h, err := l.lockHead(tx)
	if err != nil {
		return nil, err
	}
	h.RetentionSeconds = seconds
	return &sdk.Retention{Seconds: sdk.Seconds(l.retentionOf(h.logRow))}, store.Write(tx, &h.logRow, "retention_seconds")
}

// applyRetention spares a suspended tenant, where nobody can place a hold.
func (l *Log) applyRetention(ctx context.Context) error {
	due, err := store.View(ctx, l.DB, store.Platform, func(tx *store.Tx) ([]logRow, error) {
		return store.List[logRow](tx, store.Where(`tenant_id IN (SELECT id FROM tenants WHERE state = 'active') AND EXISTS (SELECT 1 FROM records WHERE records.tenant_id = logs.tenant_id
			AND position = swept AND records.logged < ? - CASE retention_seconds WHEN 0 THEN ? ELSE retention_seconds * 1000000 END)`,
			time.Now().UnixMicro(), l.Retention.Microseconds()))
	})
	for _, row := range due {
		for round, more := 0, true; more && round < sweepsAtOnce && ctx.Err() == nil; round++ {
			var failed error
			more, failed = store.Commit(ctx, l.DB, store.Tenant(row.TenantID), l.sweep)
			more, err = more && failed == nil, cmp.Or(err, failed)
		}
	}
	return cmp.Or(err, l.dropBlobs(ctx, store.Platform, dueBlobs()))
}

type erasable struct {
	Position, Logged                int64
	Type, SessionID, TaskID, BlobID string
	Erased                          bool
}

const erasableColumns = "position, logged, type, session_id, task_id, blob_id, payload IS NULL AS erased"

func (l *Log) sweep(tx *store.Tx) (more bool, err error) {
	h, err := l.lockHead(tx)
	if err != nil {
		return false, err
	}
	rows, errRows := store.Aggregate[record, []erasable](tx, erasableColumns,
		store.Where("position >= ?", h.Swept), store.OrderBy("position"), store.Limit(sweepRows))
	cutoff := time.Now().Add(-l.retentionOf(h.logRow)).UnixMicro()
	rows = rows[:sort.Search(len(rows), func(i int) bool { return rows[i].Logged >= cutoff })]
	if errRows != nil || len(rows) == 0 {
		return false, errRows
	}
	h.Swept = rows[len(rows)-1].Position + 1
	_, err = l.erase(tx, rows, "retention", nil)
	return len(rows) == sweepRows, cmp.Or(err, store.Write(tx, &h.logRow, "swept"))
}

// erase removes the payloads that no hold covers, and records that it did. The head must be locked.
func (l *Log) erase(tx *store.Tx, rows []erasable, cause string, actor *sdk.Actor) (held bool, err error) {
	holds, err := store.List[hold](tx)
	erasure := NewDraft(sdk.RecordErase, sdk.OutcomeSucceeded, map[string]string{"cause": cause})
	var positions []int64
	var blobIDs []string
	for _, row := range rows {
		switch {
		// An erasure has nothing to hide, and erasing it would need another without end.
		case row.Erased || row.Type == sdk.RecordErase:
		case len(holds) > 0 && strings.HasPrefix(row.Type, "hold."):
		case slices.ContainsFunc(holds, func(h hold) bool { return h.covers(row) }):
			held = true
		default:
			positions, erasure.Erases = append(positions, row.Position), proof.Extend(erasure.Erases, row.Position)
			if row.BlobID != "" {
				blobIDs = append(blobIDs, row.BlobID)
			}
		}
	}
	if err != nil || positions == nil {
		return held, err
	}
	erasure.Actor, erasure.Count = actor, int64(len(positions))
	_, errRecords := store.Change[record](tx, store.Set{"payload": nil, "content": nil, "blob_id": ""}, store.Where("position IN ?", positions))
	_, errBlobs := store.Change[blob](tx, store.Set{"drop_at": store.Now()}, store.Where("id IN ?", blobIDs))
	return held, cmp.Or(errRecords, errBlobs, l.Append(tx, erasure))
}

// EraseBlob erases the record that names a blob ahead of its time, and appends deed.
func (l *Log) EraseBlob(ctx context.Context, tenantID, blobID string, deed Draft) error {
	if err := l.Flush(ctx, tenantID); err != nil {
		return err
	}
	err := l.DB.Update(ctx, store.Tenant(tenantID), func(tx *store.Tx) error {
		if _, err := l.lockHead(tx); err != nil {
			return err
		}
		rows, errRows := store.Aggregate[record, []erasable](tx, erasableColumns,
			store.Where("position = (SELECT position FROM blobs WHERE tenant_id = ? AND id = ?)", tenantID, blobID))
		held, err := l.erase(tx, rows, deed.Type, deed.Actor)
		if held {
			return problem.New(sdk.CodeConflict, "it is under a legal hold")
		}
		return cmp.Or(errRows, err, l.Append(tx, deed))
	})
	return cmp.Or(err, l.dropBlobs(context.WithoutCancel(ctx), store.Tenant(tenantID), dueBlobs()))
}

// HoldFor holds sessions' evidence in a kill's name. It waits for no erasure, and has no limit.
func HoldFor(tx *store.Tx, killID string, sessionIDs []string) error {
	rows, now := make([][]any, len(sessionIDs)), store.Now()
	for i, id := range sessionIDs {
		rows[i] = []any{ids.New("hld"), id, "", "quarantine", killID, now}
	}
	return store.InsertMany[hold](tx, "id, session_id, task_id, reason, created_by, created_at", rows)
}

// ReleaseFor undoes HoldFor.
func (l *Log) ReleaseFor(tx *store.Tx, killID string) error {
	h, err := l.lockHead(tx)
	if err != nil {
		return err
	}
	released, err := store.Delete[hold](tx, store.Where("created_by = ?", killID))
	if h.Swept = 0; released == 0 {
		return err
	}
	return store.Write(tx, &h.logRow, "swept")
}
