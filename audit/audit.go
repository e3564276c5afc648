// Package audit is the door to a tenant's evidence: who may search, follow,
// export and hold it, and where it is sent.
package audit

import (
	"context"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/evidence"
	"github.com/bulkhead-sandbox/bulkhead/internal/addrguard"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Config is what the service needs.
type Config struct {
	Tenants  *tenants.Service
	Sessions *sessions.Service
	// MinRetention is the least that a tenant may choose.
	MinRetention time.Duration
}

// Service is the audit layer.
type Service struct {
	Config
	db  *store.DB
	log *evidence.Log
	// outbound reaches the URLs that tenants supply.
	outbound *addrguard.Transports
	refusals refusals

	mu      sync.Mutex
	exports map[string]int
}

// New returns the service.
func New(config Config) *Service {
	return &Service{
		Config: config, db: config.Tenants.DB, log: config.Tenants.Evidence, outbound: &addrguard.Transports{Guard: config.Tenants.Guard},
		exports: map[string]int{}, refusals: refusals{byCaller: map[[2]string]*refused{}},
	}
}

// Run delivers webhooks and records the refusals that were only counted, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() {
		periodic.Run(ctx, s.log.Log, "count refusals", 2*time.Second, s.recordCounted)
		_ = s.recordCounted(context.WithoutCancel(ctx))
	})
	periodic.Run(ctx, s.log.Log, "deliver webhooks", 500*time.Millisecond, func(ctx context.Context) error { return s.startDeliveries(ctx, &jobs) })
}

// readLog runs a query on all that has been recorded so far.
func readLog[Result any](ctx context.Context, s *Service, caller *tenants.Caller, work func(*store.Tx) (Result, error)) (result Result, err error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return result, err
	} else if err := s.log.Flush(ctx, caller.TenantID); err != nil {
		return result, err
	}
	return store.View(ctx, s.db, caller.Scope(), work)
}

// ListFindings returns a page of the findings that match.
func (s *Service) ListFindings(ctx context.Context, caller *tenants.Caller, filter sdk.FindingFilter, paging store.Paging) (*sdk.Page[sdk.Finding], error) {
	return readLog(ctx, s, caller, func(tx *store.Tx) (*sdk.Page[sdk.Finding], error) { return evidence.ListFindings(tx, filter, paging) })
}

// PeekFindings is ListFindings without the wait for what is not sequenced yet, for a page that asks again and again.
func (s *Service) PeekFindings(ctx context.Context, caller *tenants.Caller, filter sdk.FindingFilter, paging store.Paging) (*sdk.Page[sdk.Finding], error) {
	return tenants.Read(ctx, s.db, caller, sdk.ActionEvidenceRead, func(tx *store.Tx) (*sdk.Page[sdk.Finding], error) { return evidence.ListFindings(tx, filter, paging) })
}

// Acknowledge closes a finding.
func (s *Service) Acknowledge(ctx context.Context, caller *tenants.Caller, id string, request sdk.Acknowledgement) (*sdk.Finding, error) {
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceReview, tenants.Change{Type: "finding.acknowledge", Request: request},
		func(tx *store.Tx) (*sdk.Finding, error) {
			if err := tenants.CheckLine("note", request.Note); err != nil {
				return nil, err
			}
			return evidence.Acknowledge(tx, id, caller.ID, request.Note)
		})
}
