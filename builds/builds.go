// Package builds makes templates. Each step that changes files runs in a session of
// its own, so a build is under policy, quotas and gates, and on the record, as any work is.
package builds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/templates"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

const (
	maxRunning = 16
	// A build is over when its server has been silent for stallTime, and forgotten after keepTime.
	stallTime, keepTime = 30 * time.Second, 30 * 24 * time.Hour
	pollTime            = 100 * time.Millisecond
)

// Service starts builds, and runs them on this server.
type Service struct {
	*sessions.Service
	stopping context.Context
	stop     context.CancelCauseFunc
	running  sync.WaitGroup
}

// New returns the service, and has sessions build shipped templates through it.
func New(below *sessions.Service) *Service {
	s := &Service{Service: below}
	s.stopping, s.stop = context.WithCancelCause(context.Background())
	below.BuildShipped = s.buildShipped
	return s
}

type build struct {
	store.Owned
	ID                       string `gorm:"primaryKey"`
	Template, OwnerID, State string
	Error, Image             string
	CreatedAt, SeenAt        time.Time
	FinishedAt               *time.Time
}

// View implements store.Listed.
func (b build) View() (string, sdk.Build) {
	return b.ID, sdk.Build{ID: b.ID, Template: b.Template, State: b.State, Error: b.Error, Image: b.Image, OwnerID: b.OwnerID, CreatedAt: b.CreatedAt, FinishedAt: b.FinishedAt}
}

var isRunning = store.Where("state = ?", sdk.BuildRunning)

func ofTemplate(name string) store.Clause { return store.Where("template = ?", name) }

// Start refuses whatever can be seen to be wrong with a build, and leaves the rest to its log.
func (s *Service) Start(ctx context.Context, caller *tenants.Caller, request sdk.BuildRequest, idempotencyKey string) (*sdk.Build, error) {
	return s.StartAs(ctx, caller, request, nil, idempotencyKey)
}

// StartAs is Start for a template that is to have further names.
func (s *Service) StartAs(ctx context.Context, caller *tenants.Caller, request sdk.BuildRequest, aliases []string, idempotencyKey string) (*sdk.Build, error) {
	if err := cmp.Or(caller.Require(sdk.ActionTemplatesWrite), templates.CheckNames(request.Template), templates.CheckNames(aliases...)); err != nil {
		return nil, err
	}
	j, err := s.plan(ctx, caller, ids.New(tenants.BuildPrefix), request)
	if err == nil && request.SessionID != "" {
		err = s.PassLayer(ctx, caller, request.SessionID, request.Template)
	}
	if err != nil {
		return nil, err
	}
	j.aliases = slices.Clone(aliases)
	return store.Show(store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*build, error) {
		if err := tenants.LockActive(tx); err != nil {
			return nil, err
		}
		return store.Once(tx, caller.Attempt(idempotencyKey), j.id, request, func() (*build, error) { return j.begin(tx) })
	}))
}

// begin stores the build, which runs once tx has committed. The tenant must be locked.
func (j *job) begin(tx *store.Tx) (*build, error) {
	row := &build{ID: j.id, Template: j.Template, OwnerID: j.caller.ID, State: sdk.BuildRunning, CreatedAt: store.Now(), SeenAt: store.Now()}
	if running, err := store.Count[build](tx, isRunning); running >= maxRunning || err != nil {
		return nil, cmp.Or(err, error(problem.New(sdk.CodeQuotaExceeded, "a tenant runs at most %d builds at once", maxRunning)))
	}
	tx.OnCommit(func() { j.service.running.Go(j.run) })
	deed := j.caller.Deed("template.build", map[string]any{"id": j.id, "request": j.BuildRequest})
	deed.Outcome = sdk.OutcomeAllowed
	return row, cmp.Or(store.Insert(tx, row), j.service.Evidence.Append(tx, deed))
}

func (s *Service) buildShipped(ctx context.Context, caller *tenants.Caller, name string) (func(context.Context) error, error) {
	recipe, _ := templates.Shipped(name)
	id := ids.New(tenants.BuildPrefix)
	j, err := s.plan(ctx, caller.AsPlatform(id), id, recipe)
	if err != nil {
		return nil, err
	}
	row, err := store.Commit(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*build, error) {
		errLock := tenants.LockActive(tx)
		running, err := store.Maybe[build](tx, ofTemplate(name), isRunning)
		if err := cmp.Or(errLock, err); running != nil || err != nil {
			return running, err
		}
		return j.begin(tx)
	})
	return func(ctx context.Context) (err error) {
		for err == nil && row.State == sdk.BuildRunning {
			if err := periodic.Sleep(ctx, pollTime); err != nil {
				return err
			}
			row, err = store.View(ctx, s.DB, caller.Scope(), func(tx *store.Tx) (*build, error) { return store.Get[build](tx, store.ByID(row.ID)) })
		}
		if err == nil && row.State == sdk.BuildFailed {
			return problem.New(sdk.CodeBuildFailed, "%s is built on first use, and the build %s failed: %s", name, row.ID, row.Error)
		}
		return err
	}, err
}

// GetBuild returns one build.
func (s *Service) GetBuild(ctx context.Context, caller *tenants.Caller, id string) (*sdk.Build, error) {
	return store.Show(tenants.Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*build, error) { return store.Find[build](tx, "build", id) }))
}

// ListBuilds returns a page of a template's builds, or with "" of all.
func (s *Service) ListBuilds(ctx context.Context, caller *tenants.Caller, template string, paging store.Paging) (*sdk.Page[sdk.Build], error) {
	return tenants.Read(ctx, s.DB, caller, sdk.ActionPoliciesRead, func(tx *store.Tx) (*sdk.Page[sdk.Build], error) {
		return store.Page[build](tx, paging, store.If(template != "", ofTemplate(template)))
	})
}

// Cancel fails a build. Its server then ends the step that it is in.
func (s *Service) Cancel(ctx context.Context, caller *tenants.Caller, id string) error {
	if err := caller.Require(sdk.ActionTemplatesWrite); err != nil {
		return err
	}
	return s.DB.Update(ctx, caller.Scope(), func(tx *store.Tx) error {
		if _, err := store.Find[build](tx, "build", id); err != nil {
			return err
		}
		return s.fail(tx, id, caller.Actor(), "it was cancelled")
	})
}

// fail does nothing to a build that has finished.
func (s *Service) fail(tx *store.Tx, id string, by *sdk.Actor, cause string) error {
	cause = text.Visible(text.Clip(cause, 2000))
	failed, err := store.Change[build](tx, store.Set{"state": sdk.BuildFailed, "error": cause, "finished_at": store.Now()}, store.ByID(id), isRunning)
	if failed > 0 {
		draft := evidence.NewDraft("template.build", sdk.OutcomeFailed, map[string]string{"id": id, "error": cause})
		draft.Actor = by
		s.Evidence.Note(tx, draft)
	}
	return err
}

// Run closes builds whose server has gone, and forgets old ones. When ctx ends, so do this server's builds.
func (s *Service) Run(ctx context.Context) {
	defer s.running.Wait()
	defer s.stop(errors.New("its server was stopped; build it again, and its finished steps are reused"))
	periodic.Run(ctx, s.Log, "close stalled builds", 10*time.Second, func(ctx context.Context) error {
		stale, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]build, error) {
			return store.List[build](tx, store.Limit(1000), store.Where("(state = ? AND seen_at < ?) OR (state IN ? AND seen_at < ?)",
				sdk.BuildRunning, store.Now().Add(-stallTime), []string{sdk.BuildFailed, sdk.BuildSucceeded}, store.Now().Add(-keepTime)))
		})
		for _, row := range stale {
			err = errors.Join(err, s.DB.Update(ctx, store.Tenant(row.TenantID), func(tx *store.Tx) error {
				if row.State == sdk.BuildRunning {
					return s.fail(tx, row.ID, nil, "its server has gone; build it again, and its finished steps are reused")
				}
				_, err := store.Delete[build](tx, store.ByID(row.ID))
				return err
			}))
		}
		return err
	})
}
