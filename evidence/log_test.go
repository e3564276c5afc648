package evidence

import (
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/internal/seal"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/store/storetest"
)

func (l ledger) indexes(filter sdk.RecordFilter, limit int) (indexes []int64) {
	l.t.Helper()
	for query, more := (Query{RecordFilter: filter, Limit: limit}), true; more; {
		found := must(l.Search(l.t.Context(), l.tenant, query))(l.t)
		require.LessOrEqual(l.t, len(found.Records), limit)
		for _, record := range found.Records {
			indexes = append(indexes, record.Index)
		}
		more, query.After = found.More, &found.Reached
	}
	return indexes
}

func TestSearch(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db).fill()
		require.NoError(t, l.Flush(t.Context(), l.tenant))
		newLedger(t, db).fill()
		between := time.Now()
		time.Sleep(time.Millisecond)
		start, denial := NewDraft(sdk.RecordSessionStart, sdk.OutcomeSucceeded, `50% <of> "Größe"`), NewDraft(sdk.RecordRefusal, sdk.OutcomeDenied, nil)
		start.SessionID, start.Image, start.Policy = "a2", "sha256:1", "p@1"
		denial.Destination, denial.Secret, denial.Policy, denial.Source, denial.Actor = "a.test", "s", "p@2", sdk.SourceGateway, &sdk.Actor{ID: "me"}
		require.NoError(t, l.Record(t.Context(), l.tenant, start, denial))
		for _, c := range []struct {
			sdk.RecordFilter
			want []int64
		}{
			{sdk.RecordFilter{SessionID: "a1"}, []int64{1, 3, 6, 8, 11}},
			{sdk.RecordFilter{SessionID: "a1", Newest: true}, []int64{11, 8, 6, 3, 1}},
			{sdk.RecordFilter{TaskID: "task of b"}, []int64{2, 7, 10, 12}},
			{sdk.RecordFilter{Types: []string{"session,task.end"}}, []int64{11, 12, 13, 14}},
			{sdk.RecordFilter{Outcome: sdk.OutcomeDenied}, []int64{15}},
			{sdk.RecordFilter{Source: sdk.SourceGateway, ActorID: "me", Destination: "a.test", Secret: "s"}, []int64{15}},
			{sdk.RecordFilter{Secret: "other"}, nil},
			{sdk.RecordFilter{Image: "sha256:1"}, []int64{4, 9, 14}},
			{sdk.RecordFilter{Policy: "p@1"}, []int64{4, 9, 14}},
			{sdk.RecordFilter{Policy: "p@2"}, []int64{15}},
			{sdk.RecordFilter{Since: between}, []int64{14, 15}},
			{sdk.RecordFilter{Until: between, SessionID: "a2"}, []int64{4, 9}},
			{sdk.RecordFilter{Since: between.Add(time.Hour)}, nil},
			{sdk.RecordFilter{Text: "STEP 1"}, []int64{1, 10}},
			{sdk.RecordFilter{Text: "small"}, []int64{3}},
			{sdk.RecordFilter{Text: `% <OF> "GRÖ`}, []int64{14}},
			{sdk.RecordFilter{Text: "%' OR 1=1 --"}, nil},
		} {
			for _, limit := range []int{1, 2, 100} {
				assert.Equal(t, c.want, l.indexes(c.RecordFilter, limit), "%+v by %d", c.RecordFilter, limit)
			}
		}
	})
}

func TestConcurrentWritersAndSequencersLoseAndRepeatNothing(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db)
		var writers sync.WaitGroup
		for writer := range 6 {
			writers.Go(func() {
				for i := range 25 {
					draft := NewDraft("task.end", sdk.OutcomeSucceeded, i)
					draft.SessionID = strconv.Itoa(writer)
					if assert.NoError(t, l.Record(t.Context(), l.tenant, draft)); i%4 == 0 {
						assert.NoError(t, l.Flush(t.Context(), l.tenant))
					}
				}
			})
		}
		writers.Wait()
		assert.EqualValues(t, 150, must(verify(l.export(sdk.ExportScope{}).pack(), l.verifier(), nil))(t).Records)
		for record, err := range l.All(t.Context(), l.tenant, sdk.RecordFilter{}) {
			require.NoError(t, err)
			assert.Equal(t, strconv.FormatInt(record.Sequence-1, 10), string(record.Detail))
		}
	})
}

// age makes all that is recorded so far older than the retention.
func (l ledger) age() {
	l.update(func(tx *store.Tx) error {
		_, err := store.Change[record](tx, store.Set{"logged": 1})
		return err
	})
	require.NoError(l.t, l.applyRetention(l.t.Context()))
}

func TestRetentionErasesPayloadsUnlessHeld(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db).fill()
		before := l.checkpoint()
		erased := func(scope sdk.ExportScope) int64 {
			scope.SinceSize = 14
			return must(verify(l.export(scope).pack(), l.verifier(), before))(t).Erased
		}
		blobs := func() []string { return must(filepath.Glob(filepath.Join(l.Dir, l.tenant, "*")))(t) }
		require.NoError(t, l.applyRetention(t.Context()))
		assert.Zero(t, erased(sdk.ExportScope{}), "nothing is old yet")

		var holds []string
		for _, request := range []sdk.HoldRequest{{}, {TaskID: "task of b"}, {SessionID: "a1"}} {
			l.update(func(tx *store.Tx) error {
				holds = append(holds, must(l.PlaceHold(tx, store.Attempt{}, request))(t).ID)
				return nil
			})
		}
		for i, want := range []int64{0, 5, 9, 14} {
			l.age()
			assert.Equal(t, want, erased(sdk.ExportScope{}), "with %d holds released", i)
			assert.Equal(t, want == 14, len(blobs()) == 0)
			assert.EqualValues(t, min(want, 2), erased(sdk.ExportScope{SessionID: "a2"}))
			if i < len(holds) {
				l.update(func(tx *store.Tx) error {
					_, err := l.ReleaseHold(tx, holds[i])
					return err
				})
			}
		}
		export := l.export(sdk.ExportScope{})
		assert.NotContains(t, string(export.pack()), "step")
		assert.NotContains(t, string(export.pack()), "small")
		assert.Empty(t, l.indexes(sdk.RecordFilter{Text: "step"}, 10))
		assert.True(t, must(l.Get(t.Context(), l.tenant, 6))(t).Erased)
	})
}

func TestAnActionThatTakesAwayOutlivesItsFailedRecord(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db)
		working := l.Key
		// A failed statement would end a transaction on Postgres.
		l.Key = func(tx *store.Tx) (seal.Key, error) {
			_, err := store.Count[record](tx, store.Where("no_such_column"))
			return seal.Key{}, err
		}
		assert.True(t, sdk.HasCode(l.Record(t.Context(), l.tenant, NewDraft("key.create", sdk.OutcomeSucceeded, nil)), sdk.CodeNotRecorded))
		require.NoError(t, db.Update(t.Context(), store.Tenant(l.tenant), func(tx *store.Tx) error {
			l.Note(tx, NewDraft("key.revoke", sdk.OutcomeSucceeded, nil))
			return store.Insert(tx, &tally{ID: "done"})
		}))
		l.Key = working
		assert.Empty(t, l.indexes(sdk.RecordFilter{}, 10))
		require.NoError(t, l.writeLate(t.Context()))
		assert.Equal(t, []int64{0}, l.indexes(sdk.RecordFilter{Types: []string{"key.revoke"}}, 10))
	})
}

func TestABurstOfDenialsIsOneFinding(t *testing.T) {
	storetest.Each(t, func(t *testing.T, db *store.DB) {
		l := newLedger(t, db)
		deny := func(session string, count int, ago time.Duration) []sdk.Finding {
			draft := NewDraft(sdk.RecordRefusal, sdk.OutcomeDenied, nil)
			draft.SessionID, draft.Time = session, draft.Time.Add(-ago)
			require.NoError(t, l.Record(t.Context(), l.tenant, slices.Repeat([]Draft{draft}, count)...))
			var page *sdk.Page[sdk.Finding]
			l.update(func(tx *store.Tx) (err error) {
				page, err = ListFindings(tx, sdk.FindingFilter{}, store.Paging{Limit: 10})
				return err
			})
			return page.Items
		}
		assert.Empty(t, deny("a", 19, time.Hour))
		assert.Empty(t, deny("a", 19, 0))
		assert.Empty(t, deny("b", 19, 0))
		assert.Len(t, deny("a", 1, 0), 1)
		again := deny("a", 30, 0)
		require.Len(t, again, 1)
		assert.Equal(t, []any{"a", "T1046"}, []any{again[0].SessionID, again[0].Technique})
	})
}
