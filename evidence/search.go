package evidence

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sort"

	"github.com/bulkhead-sandbox/bulkhead/evidence/proof"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// One page does a bounded amount of work. It may then be short, or empty, with a
// cursor to go on from.
const (
	// window is how many records a search looks at where no index narrows it.
	window = 25_000
	// textRows is how many it decrypts to look for text.
	textRows  = 2_000
	pageBytes = 8 << 20
	readRows  = 250
	readBytes = 2 << 20
)

// Found is a page of records, each with its inline content.
type Found struct {
	Records []Draft
	// Reached is the last index that was looked at, and More says whether any lie beyond it.
	Reached int64
	More    bool
}

// Query is a search.
type Query struct {
	sdk.RecordFilter
	// After is the index to go on from, if any.
	After *int64
	// Size, if it is set, leaves out what was added once the log had that size.
	Size  int64
	Limit int
	// Bytes ends a page once it holds this much. The default is pageBytes.
	Bytes int
	// Unflushed leaves out what is not sequenced yet.
	Unflushed bool
}

// Search returns a page of a tenant's records.
func (l *Log) Search(ctx context.Context, tenantID string, query Query) (*Found, error) {
	read := view[*Found]
	if query.Unflushed {
		read = peek[*Found]
	}
	return read(ctx, l, tenantID, func(h *head) (*Found, error) {
		first, last, err := h.bounds(query)
		if err != nil {
			return nil, err
		}
		return h.search(query, first, last)
	})
}

// bounds returns the indexes between which records can match.
func (h *head) bounds(query Query) (first, last int64, err error) {
	last = min(h.Size, cmp.Or(query.Size, h.Size)) - 1
	if !query.Since.IsZero() {
		first = int64(sort.Search(int(last+1), func(index int) bool {
			logged, failed := store.Aggregate[record, int64](h.tx, "logged", store.Where("position = ?", index))
			err = cmp.Or(err, failed)
			return logged >= query.Since.UnixMicro()
		}))
	}
	if query.After != nil && query.Newest {
		last = min(last, *query.After-1)
	} else if query.After != nil {
		first = max(first, *query.After+1)
	}
	return first, last, err
}

func (h *head) search(query Query, first, last int64) (*Found, error) {
	clauses, indexed := h.conditions(query.RecordFilter)
	// at moves towards end, one way or the other.
	at, end, step, order := first, last, int64(1), store.OrderBy("position")
	if query.Newest {
		at, end, step, order = last, first, -1, store.OrderBy("position DESC")
	}
	stop := end
	if !indexed && last-first >= window {
		stop = at + step*(window-1)
	}
	query.Bytes = cmp.Or(query.Bytes, pageBytes)
	found, needles := &Found{Reached: at - step}, needlesOf(query.Text)
	for looked, bytes := 0, 0; (stop-found.Reached)*step > 0 && len(found.Records) < query.Limit && looked < textRows && bytes < query.Bytes; {
		from, size := found.Reached+step, min(query.Limit-len(found.Records)+1, readRows)
		if needles != nil {
			size = readRows
		}
		rows, all, err := h.rows(size, order, append(clauses, store.Where("position BETWEEN ? AND ?", min(from, stop), max(from, stop)))...)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if len(found.Records) == query.Limit || bytes >= query.Bytes {
				found.More = true
				return found, nil
			}
			line, content := h.open(row)
			if found.Reached, looked = row.Position, looked+1; needles == nil || contains(line, needles[0]) || contains(content, needles[1]) {
				found.Records, bytes = append(found.Records, decode(row, line, content)), bytes+len(line)+len(content)
			}
		}
		if all {
			found.Reached = stop
		}
	}
	found.More = (end-found.Reached)*step > 0
	return found, nil
}

// rows reads up to limit rows, or fewer if they are large, and says whether those are all.
func (h *head) rows(limit int, order store.Clause, clauses ...store.Clause) (rows []record, all bool, err error) {
	type sized struct{ Position, Bytes int64 }
	sizes, err := store.Aggregate[record, []sized](h.tx, "position, COALESCE(LENGTH(payload), 0) + COALESCE(LENGTH(content), 0) AS bytes",
		append(clauses, order, store.Limit(limit))...)
	var positions []int64
	for i, bytes := 0, int64(0); i < len(sizes) && bytes < readBytes; i++ {
		positions, bytes = append(positions, sizes[i].Position), bytes+sizes[i].Bytes
	}
	if err == nil && positions != nil {
		rows, err = store.List[record](h.tx, store.Where("position IN ?", positions), order)
	}
	return rows, len(positions) == len(sizes) && len(sizes) < limit, err
}

// conditions spells out each partial index's own condition, or it would not be used.
func (h *head) conditions(f sdk.RecordFilter) (clauses []store.Clause, indexed bool) {
	const sessions = "session_id IN (SELECT id FROM tallies WHERE tenant_id = ? AND "
	clauses = []store.Clause{
		store.If(f.SessionID != "", store.Where("session_id = ? AND session_id <> ''", f.SessionID)),
		store.If(f.TaskID != "", store.Where("task_id = ? AND task_id <> ''", f.TaskID)),
		store.If(f.Destination != "", store.Where("destination = ? AND destination <> ''", f.Destination)),
		store.If(f.Secret != "", store.Where("secret = ? AND secret <> ''", f.Secret)),
		store.If(f.Outcome == sdk.OutcomeDenied, isDenied),
		store.If(f.Outcome != "" && f.Outcome != sdk.OutcomeDenied, store.Where("outcome = ?", f.Outcome)),
		store.If(f.Source != "", store.Where("source = ?", f.Source)),
		store.If(f.ActorID != "", store.Where("actor_id = ?", f.ActorID)),
		store.If(!f.Since.IsZero(), store.Where("happened >= ?", f.Since.UnixMicro())),
		store.If(!f.Until.IsZero(), store.Where("happened < ?", f.Until.UnixMicro())),
		store.If(f.Image != "", store.Where(sessions+"image = ? AND image <> '')", h.TenantID, f.Image)),
		store.If(f.Policy != "", store.Where("policy = ? OR "+sessions+"policy = ? AND policy <> '')", f.Policy, h.TenantID, f.Policy)),
		store.If(len(f.Types) > 0, store.Where("type IN ?", typesIn(f.Types))),
	}
	return slices.Clip(clauses), cmp.Or(f.SessionID, f.TaskID, f.Destination, f.Secret) != "" || f.Outcome == sdk.OutcomeDenied
}

var isDenied = store.Where("outcome = 'denied'")

// needlesOf returns text as it would stand in a line, and in content.
func needlesOf(text string) [][]byte {
	if text == "" {
		return nil
	}
	quoted, _ := json.Marshal(text)
	return [][]byte{bytes.ToLower(quoted[1 : len(quoted)-1]), bytes.ToLower([]byte(text))}
}

func contains(text, needle []byte) bool { return bytes.Contains(bytes.ToLower(text), needle) }

// open returns a row's line and inline content. What does not decrypt is left
// out like what was erased; verifying an export tells the two apart.
func (h *head) open(row record) (line, content []byte) {
	payload, _ := h.key.Open(payloadLabel(row.Position), row.Payload)
	content, _ = h.key.Open(contentLabel(row.Position), row.Content)
	return proof.Join(nil, row.Leaf, payload), content
}

func decode(row record, line, content []byte) Draft {
	found := Draft{Inline: content, BlobID: row.BlobID}
	if json.Unmarshal(line, &found.Record) != nil {
		found.Record = sdk.Record{Type: row.Type, Outcome: sdk.OutcomeUnknown}
	}
	found.Index, found.Erased = row.Position, found.Salt == ""
	return found
}

func (h *head) row(index int64) (*record, error) {
	row, err := store.Get[record](h.tx, store.Where("position = ?", index))
	if errors.Is(err, store.ErrNotFound) {
		return nil, problem.NotFound("record")
	}
	return row, err
}

// Get returns one record.
func (l *Log) Get(ctx context.Context, tenantID string, index int64) (Draft, error) {
	return view(ctx, l, tenantID, func(h *head) (Draft, error) {
		row, err := h.row(index)
		if err != nil {
			return Draft{}, err
		}
		line, content := h.open(*row)
		return decode(*row, line, content), nil
	})
}

// Size returns how many records are in a tenant's tree.
func Size(tx *store.Tx) (int64, error) {
	return store.Aggregate[logRow, int64](tx, "COALESCE(MAX(size), 0)")
}

// All yields every record that matches, of those that are there when it starts.
func (l *Log) All(ctx context.Context, tenantID string, filter sdk.RecordFilter) iter.Seq2[Draft, error] {
	return func(yield func(Draft, error) bool) {
		size, err := view(ctx, l, tenantID, func(h *head) (int64, error) { return h.Size, nil })
		query := Query{RecordFilter: filter, Size: size, Limit: store.MaxPage, Unflushed: true}
		for more := size > 0; more && err == nil; {
			var found *Found
			if found, err = l.Search(ctx, tenantID, query); cmp.Or(err, ctx.Err()) != nil {
				err = cmp.Or(err, context.Cause(ctx))
				break
			}
			for _, record := range found.Records {
				if !yield(record, nil) {
					return
				}
			}
			more, query.After = found.More, &found.Reached
		}
		if err != nil {
			yield(Draft{}, err)
		}
	}
}
