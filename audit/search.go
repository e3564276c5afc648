package audit

import (
	"cmp"
	"context"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/evidence/render"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

func newQuery(caller *tenants.Caller, filter sdk.RecordFilter, paging store.Paging) (evidence.Query, error) {
	query := evidence.Query{RecordFilter: filter, Limit: paging.Limit}
	query.Destination = strings.TrimSuffix(strings.ToLower(filter.Destination), ".")
	err := cmp.Or(caller.Require(sdk.ActionEvidenceRead), evidence.CheckTypes("type", filter.Types))
	if paging.Cursor != "" {
		after, malformed := strconv.ParseUint(paging.Cursor, 10, 62)
		if query.After = new(int64(after)); malformed != nil {
			err = cmp.Or(err, store.BadCursor())
		}
	}
	return query, err
}

func show(found evidence.Draft) sdk.Record {
	found.Summary = render.Summary(found.Record)
	return found.Record
}

// Search returns a page of the records that match.
func (s *Service) Search(ctx context.Context, caller *tenants.Caller, filter sdk.RecordFilter, paging store.Paging) (*sdk.Page[sdk.Record], error) {
	query, err := newQuery(caller, filter, paging)
	if err != nil {
		return nil, err
	}
	found, err := s.log.Search(ctx, caller.TenantID, query)
	if err != nil {
		return nil, err
	}
	page := &sdk.Page[sdk.Record]{Items: []sdk.Record{}}
	for _, record := range found.Records {
		page.Items = append(page.Items, show(record))
	}
	if found.More {
		page.NextCursor = strconv.FormatInt(found.Reached, 10)
	}
	return page, nil
}

func (s *Service) requireScope(ctx context.Context, caller *tenants.Caller, sessionID, taskID string) error {
	_, err := tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceRead, func(tx *store.Tx) (struct{}, error) {
		return struct{}{}, sessions.RequireScope(tx, sessionID, taskID)
	})
	return err
}

// SearchSession is Search within a session that must exist.
func (s *Service) SearchSession(ctx context.Context, caller *tenants.Caller, id string, filter sdk.RecordFilter, paging store.Paging) (*sdk.Page[sdk.Record], error) {
	if err := s.requireScope(ctx, caller, id, ""); err != nil {
		return nil, err
	} else if cmp.Or(filter.SessionID, id) != id {
		return nil, problem.Invalid("session_id", "differs from the session in the path")
	}
	filter.SessionID = id
	return s.Search(ctx, caller, filter, paging)
}

func (s *Service) find(ctx context.Context, caller *tenants.Caller, index int64) (evidence.Draft, error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return evidence.Draft{}, err
	}
	return s.log.Get(ctx, caller.TenantID, index)
}

// GetRecord returns one record.
func (s *Service) GetRecord(ctx context.Context, caller *tenants.Caller, index int64) (*sdk.Record, error) {
	found, err := s.find(ctx, caller, index)
	return new(show(found)), err
}

// OpenContent streams the bytes that go with a record.
func (s *Service) OpenContent(ctx context.Context, caller *tenants.Caller, index int64) (io.ReadCloser, error) {
	found, err := s.find(ctx, caller, index)
	if err == nil && found.Content != nil {
		err = s.log.Record(ctx, caller.TenantID, caller.Deed("evidence.read", map[string]int64{"index": index}))
	}
	if err != nil {
		return nil, err
	}
	return s.log.OpenContent(ctx, caller.TenantID, found)
}

// All yields every record that matches, for an export in another format.
func (s *Service) All(ctx context.Context, caller *tenants.Caller, filter sdk.RecordFilter, format string) (iter.Seq2[sdk.Record, error], error) {
	query, err := newQuery(caller, filter, store.Paging{})
	if err == nil {
		err = s.log.Record(ctx, caller.TenantID, caller.Deed("evidence.export",
			map[string]string{"format": format, "session_id": filter.SessionID, "task_id": filter.TaskID}))
	}
	return func(yield func(sdk.Record, error) bool) {
		for found, err := range s.log.All(ctx, caller.TenantID, query.RecordFilter) {
			if !yield(show(found), err) {
				return
			}
		}
	}, err
}

// Follower is a live stream of records.
type Follower struct {
	log      *evidence.Log
	tenantID string
	query    evidence.Query
	waiting  []evidence.Draft
}

// Follow streams the records that match after cursor, and then new ones.
func (s *Service) Follow(caller *tenants.Caller, filter sdk.RecordFilter, cursor string) (*Follower, error) {
	query, err := newQuery(caller, filter, store.Paging{Cursor: cursor, Limit: 200})
	if filter.Newest {
		err = cmp.Or(err, error(problem.Invalid("newest", "a stream runs oldest first")))
	}
	query.Unflushed = true
	return &Follower{log: s.log, tenantID: caller.TenantID, query: query}, err
}

// Next waits for a record.
func (f *Follower) Next(ctx context.Context) (sdk.Record, error) {
	for len(f.waiting) == 0 && ctx.Err() == nil {
		grown := f.log.Grown(f.tenantID)
		found, err := f.log.Search(ctx, f.tenantID, f.query)
		if err != nil {
			return sdk.Record{}, err
		}
		if f.waiting, f.query.After = found.Records, &found.Reached; len(f.waiting) == 0 && !found.More {
			select {
			case <-grown:
			case <-time.After(time.Second): // a wake-up can be lost
			case <-ctx.Done():
			}
		}
	}
	if ctx.Err() != nil {
		return sdk.Record{}, context.Cause(ctx)
	}
	next := f.waiting[0]
	f.waiting = f.waiting[1:]
	return show(next), nil
}
