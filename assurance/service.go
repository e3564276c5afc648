// Package assurance tests claims on the live deployment, signs the reports, and keeps
// the release gates that rest on them.
//
// A run acts as whoever started it, in tasks of its own whose sandboxes reach only canaries.
package assurance

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/assurance/probes"
	"github.com/bulkhead-sandbox/bulkhead/internal/periodic"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// runsAtOnce is for one server, since a run takes about a core. The rest wait.
const runsAtOnce = 2

// Service is the assurance layer.
type Service struct {
	probes.Services
	db    *store.DB
	slots chan struct{}
	// life ends with Run, which waits for runners.
	life    context.Context
	stop    context.CancelFunc
	runners sync.WaitGroup
}

// New returns the service, and gives the layers below their calls into it.
func New(below probes.Services) *Service {
	s := &Service{Services: below, db: below.Tenants.DB, slots: make(chan struct{}, runsAtOnce)}
	s.life, s.stop = context.WithCancel(context.Background())
	s.Sessions.ReleaseGate, s.Tenants.MayPromote, s.Sessions.Approvals.Excepted = s.requireOpen, s.mayPromote, activate
	return s
}

// Run starts scheduled runs and clears up after dead ones, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	defer s.runners.Wait()
	defer s.stop()
	periodic.Run(ctx, s.Tenants.Log, "keep assurance runs", 2*time.Second, func(ctx context.Context) error {
		return errors.Join(s.clearDead(ctx), s.startDue(ctx))
	})
}

// read is for all that this package shows. Whoever may read policies and evidence may see it.
func read[Result any](ctx context.Context, s *Service, caller *tenants.Caller, work func(*store.Tx) (Result, error)) (none Result, _ error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return none, err
	}
	return tenants.Read(ctx, s.db, caller, sdk.ActionPoliciesRead, work)
}
