package sessions

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

// Drill takes a busy throwaway session through a quarantine and a destruction, by the path of any other kill.
func (s *Service) Drill(ctx context.Context, caller *tenants.Caller) (_ *sdk.Drill, err error) {
	if err := caller.Require(sdk.ActionTasksWrite); err != nil {
		return nil, err
	}
	created, err := s.Create(ctx, caller, sdk.SessionRequest{Purpose: "kill drill", TimeoutSeconds: 60}, "")
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	box, err := s.findAndReach(ctx, caller, sdk.ActionSessionsCreate, created.ID)
	if err != nil {
		return nil, err
	}
	busy := wire.StartProcess{ID: ids.New("prc"), Command: "while :; do :; done"}
	if err := s.allow(ctx, caller, box.session, sdk.RecordCommandStart, describeStart(busy)); err != nil {
		return nil, err
	}
	stream, err := box.openStream(ctx, busy.ID, 0, http.MethodPost, "/processes", busy)
	if err != nil {
		return nil, box.explain(ctx, err)
	}
	defer stream.Close()

	began := time.Now()
	id, hit, err := s.commitKill(ctx, box.TenantID, func(*store.Tx) (kill, error) {
		return kill{Order: newOrder("kil", sdk.KillSession, box.ID, sdk.KillOrder{Reason: "a drill"}, caller.Actor()), Drill: true}, nil
	})
	if err != nil {
		return nil, err
	}
	latched := time.Now()
	s.awaitHalt(ctx, hit)
	lift := &sdk.Lift{Lifting: sdk.Lifting{Then: sdk.ModeDestroy}, By: *caller.Actor(), Time: store.Now()}
	ended, errLift := store.Commit(ctx, s.DB, box.scope(), func(tx *store.Tx) ([]session, error) { return s.liftOwn(tx, id, lift) })
	s.convergeAll(ctx, ended)
	receipt, err := store.View(ctx, s.DB, box.scope(), func(tx *store.Tx) (*sdk.Kill, error) { return tenantReceipt(tx, id) })
	if err := cmp.Or(errLift, err); err != nil {
		return nil, err
	}
	return s.recordDrill(ctx, caller, box.session, receipt, began, latched)
}

func (s *Service) recordDrill(ctx context.Context, caller *tenants.Caller, row *session, receipt *sdk.Kill, began, latched time.Time) (*sdk.Drill, error) {
	outcome, hit := sdk.OutcomeSucceeded, append(receipt.Sessions, sdk.Hit{})[0]
	after := func(step *time.Time) float64 {
		if step == nil {
			outcome = sdk.OutcomeFailed
			return 0
		}
		return float64(step.Sub(began).Microseconds()) / 1000
	}
	drill := &sdk.Drill{
		SessionID: row.ID, KillID: receipt.ID, LatchedMS: after(&latched), CutMS: after(hit.CutAt), FrozenMS: after(hit.FrozenAt), DestroyedMS: after(hit.DestroyedAt),
	}
	deed := caller.Deed("kill.drill", drill)
	if deed.Outcome = outcome; outcome == sdk.OutcomeFailed {
		return nil, cmp.Or(s.Evidence.Record(ctx, row.TenantID, deed), error(problem.New(sdk.CodeWorkerUnavailable, "the drill failed: a step of %s was not confirmed", receipt.ID)))
	}
	return drill, s.Evidence.Record(ctx, row.TenantID, deed)
}
