package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence/detect"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

type finding struct {
	store.Owned
	ID string `gorm:"primaryKey"`
	// Subject is the session, or else the caller, that hits are counted against.
	Subject                          string
	SessionID, TaskID                string
	Rule, Severity, Technique, Title string
	Count, FirstIndex, LastIndex     int64
	CreatedAt                        time.Time
	AcknowledgedAt                   *time.Time
	AcknowledgedBy, Note             string
	// Unjudged is set from each hit until the session's policy has been asked whether to kill.
	Unjudged bool
	Drill    bool
}

// View implements store.Listed.
func (f finding) View() (string, sdk.Finding) {
	return f.ID, sdk.Finding{
		ID: f.ID, Rule: f.Rule, Title: f.Title, Severity: f.Severity, Technique: f.Technique, SessionID: f.SessionID, TaskID: f.TaskID,
		Drill: f.Drill, Count: f.Count, FirstIndex: f.FirstIndex, LastIndex: f.LastIndex, CreatedAt: f.CreatedAt,
		AcknowledgedAt: f.AcknowledgedAt, AcknowledgedBy: f.AcknowledgedBy, Note: f.Note,
	}
}

var isOpen = store.Where("acknowledged_at IS NULL")

func (e *entry) subject() string { return cmp.Or(e.sessionID, e.actorID) }

// raiseFindings counts the hits of records that have just been written, and
// returns a record for each new finding.
func raiseFindings(tx *store.Tx, written []entry) (raised []Draft, err error) {
	hits, lastDenial := map[[2]string]*finding{}, map[string]*entry{}
	hit := func(rule detect.Rule, e *entry) {
		key := [2]string{e.subject(), fmt.Sprint(rule.Name, e.drill)}
		if hits[key] == nil {
			hits[key] = &finding{
				ID: ids.New("fnd"), Subject: key[0], SessionID: e.sessionID, TaskID: e.taskID, CreatedAt: store.Now(),
				Rule: rule.Name, Severity: rule.Severity, Technique: rule.Technique, Title: rule.Title, FirstIndex: e.index, Unjudged: e.sessionID != "", Drill: e.drill == 1,
			}
		}
		hits[key].Count += max(e.count, 1)
		hits[key].LastIndex = e.index
	}
	for i := range written {
		e := &written[i]
		for name := range strings.FieldsSeq(e.hits) {
			hit(detect.Rules[name], e)
		}
		if e.outcome == sdk.OutcomeDenied {
			lastDenial[e.subject()] = e
		}
	}
	for _, denial := range lastDenial {
		if burst, err := inBurst(tx, denial); err != nil {
			return nil, err
		} else if burst {
			hit(detect.DenialBurst, denial)
		}
	}
	for _, fresh := range slices.SortedFunc(maps.Values(hits), func(a, b *finding) int { return cmp.Compare(a.ID, b.ID) }) {
		known, failed := store.Change[finding](tx, store.Set{"count": store.Expr("count + ?", fresh.Count), "last_index": fresh.LastIndex, "unjudged": fresh.Unjudged},
			store.Where("subject = ? AND rule = ? AND drill = ?", fresh.Subject, fresh.Rule, fresh.Drill), isOpen)
		if failed == nil && known == 0 {
			draft := NewDraft(sdk.RecordFinding, sdk.OutcomeSucceeded, store.ItemOf(fresh))
			draft.SessionID, draft.TaskID, draft.Drill = fresh.SessionID, fresh.TaskID, fresh.Drill
			raised, failed = append(raised, draft), store.Insert(tx, fresh)
		}
		err = cmp.Or(err, failed)
	}
	return raised, err
}

// inBurst looks among the tenant's latest denials, so that it needs no memory of its own.
func inBurst(tx *store.Tx, last *entry) (bool, error) {
	const latest = 1000
	denials, err := store.Count[record](tx, isDenied,
		store.Where(`position IN (SELECT position FROM records WHERE tenant_id = ? AND outcome = 'denied' ORDER BY position DESC LIMIT ?)`, tx.TenantID(), latest),
		store.Where("happened > ?", last.happened-detect.BurstWindow.Microseconds()),
		store.Where("session_id || '' = ?", last.sessionID), // the concatenation keeps the session's own index out of the plan
		store.If(last.sessionID == "", store.Where("actor_id = ?", last.actorID)))
	return denials >= detect.BurstDenials, err
}

// ListFindings returns a page of the findings that match.
func ListFindings(tx *store.Tx, filter sdk.FindingFilter, paging store.Paging) (*sdk.Page[sdk.Finding], error) {
	return store.Page[finding](tx, paging,
		store.If(filter.SessionID != "", store.Where("subject = ?", filter.SessionID)),
		store.If(filter.TaskID != "", store.Where("task_id = ?", filter.TaskID)),
		store.If(filter.Severity != "", store.Where("severity = ?", filter.Severity)),
		store.If(filter.State == "open", isOpen),
		store.If(filter.State != "", store.Where("drill = ?", filter.State == "drill")),
		store.If(filter.State == "acknowledged", store.Where("acknowledged_at IS NOT NULL")))
}

// Acknowledge closes a finding. The first acknowledgement stands.
func Acknowledge(tx *store.Tx, id, by, note string) (*sdk.Finding, error) {
	found, err := store.Find[finding](tx, "finding", id, store.ForUpdate)
	if err != nil {
		return nil, err
	} else if found.AcknowledgedAt != nil {
		return nil, problem.New(sdk.CodeConflict, "the finding was already acknowledged by %s", found.AcknowledgedBy)
	}
	found.AcknowledgedAt, found.AcknowledgedBy, found.Note = new(store.Now()), by, note
	return store.Show(found, store.Write(tx, found, "acknowledged_at", "acknowledged_by", "note"))
}

// Judge offers each finding that has new hits to judge, until that succeeds.
func (l *Log) Judge(ctx context.Context, judge func(ctx context.Context, tenantID string, found sdk.Finding) error) error {
	rows, err := store.View(ctx, l.DB, store.Platform, func(tx *store.Tx) ([]finding, error) {
		return store.List[finding](tx, store.Where("unjudged"), store.Limit(1000))
	})
	for _, row := range rows {
		failed := judge(ctx, row.TenantID, *store.ItemOf(row))
		if failed == nil {
			failed = l.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
				_, err := store.Change[finding](tx, store.Set{"unjudged": false}, store.ByID(row.ID), store.Where("last_index = ?", row.LastIndex))
				return err
			})
		}
		err = errors.Join(err, failed)
	}
	return err
}
