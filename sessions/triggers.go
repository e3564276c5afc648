package sessions

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bulkhead-sandbox/bulkhead/internal/compiled"
	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

func (s *Service) judgeFindings(ctx context.Context) error { return s.Evidence.Judge(ctx, s.judge) }

// judge kills after a finding, if the session's policy or a ceiling says so.
func (s *Service) judge(ctx context.Context, tenantID string, found sdk.Finding) error {
	k, err := store.View(ctx, s.DB, store.Tenant(tenantID), func(tx *store.Tx) (*kill, error) {
		row, errRow := store.Get[session](tx, store.ByID(found.SessionID))
		own, err := store.Get[task](tx, store.ByID(found.TaskID))
		if err := cmp.Or(errRow, err); err != nil {
			return nil, err
		}
		layers, errLayers := row.stepLayers(tx, own)
		stack, err := compiled.Stack(layers)
		trigger, layer := policy.KillFor(stack, found.Rule, found.Severity)
		target, over := row.ID, !row.live() || row.quarantined()
		if trigger.Scope == policy.KillTask {
			target, over = own.ID, own.EndedAt != nil
		}
		if layer == "" || over {
			return nil, cmp.Or(errLayers, err)
		}
		how := sdk.KillOrder{Mode: trigger.Mode, Reason: fmt.Sprintf("%s (%s)", found.Title, found.ID)}
		return &kill{Order: newOrder("kil", trigger.Scope, target, how, &sdk.Actor{ID: found.ID, Kind: "policy", Name: layer}), Drill: found.Drill}, nil
	})
	if k == nil {
		return err
	}
	// One worker's silence must not hold up the next finding's kill.
	_, hit, err := s.commitKill(ctx, tenantID, func(*store.Tx) (kill, error) { return *k, nil })
	if err == nil {
		go s.awaitHalt(ctx, hit)
	}
	return err
}
