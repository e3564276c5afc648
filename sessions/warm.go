package sessions

import (
	"context"
	"slices"

	"github.com/bulkhead-sandbox/bulkhead/internal/ids"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func (s *session) shape() wire.Shape {
	return wire.Shape{TenantID: s.TenantID, ImageID: s.ImageID, User: s.RunAs, Limits: s.Limits, Root: s.Sandbox.Root, Writable: s.Sandbox.Writable}
}

// warmShape is empty for a session that no warm sandbox can serve.
func (s *session) warmShape(tx *store.Tx) string {
	if s.RestoreID != "" || s.Volumes != nil {
		return ""
	}
	shape := s.shape()
	shape.TenantID = tx.TenantID() // a new row has none until it is stored
	return shape.Key()
}

// hearWarm takes in a worker's warm sandboxes, and returns the tenants that have no more use for theirs.
func (s *Service) hearWarm(ctx context.Context, workerID string, warm []wire.Warm) (departed []string, _ error) {
	warm = slices.DeleteFunc(warm[:min(len(warm), wire.MaxWarm)], func(kept wire.Warm) bool {
		return !ids.Valid(kept.TenantID) || len(kept.Shape) != len(wire.Shape{}.Key())
	})
	if s.warmth.Hear(workerID, slices.Clone(warm), s.Scheduler.Lease); len(warm) == 0 {
		return nil, nil
	}
	for _, kept := range warm {
		departed = append(departed, kept.TenantID)
	}
	active, err := store.View(ctx, s.DB, store.Platform, func(tx *store.Tx) ([]string, error) { return tenants.ActiveAmong(tx, departed) })
	return slices.DeleteFunc(departed, func(id string) bool { return slices.Contains(active, id) }), err
}
