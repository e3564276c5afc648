package audit

import (
	"context"
	"io"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/store"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// Checkpoint signs the caller's tenant's tree as it is now.
func (s *Service) Checkpoint(ctx context.Context, caller *tenants.Caller) (*sdk.Checkpoint, error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return nil, err
	}
	return s.log.Checkpoint(ctx, caller.TenantID)
}

// ProveInclusion proves that a record is in the tree of that size.
func (s *Service) ProveInclusion(ctx context.Context, caller *tenants.Caller, index, size int64) (*sdk.Proof, error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return nil, err
	}
	return s.log.ProveInclusion(ctx, caller.TenantID, index, size)
}

// ProveConsistency proves that the tree of that size extends the earlier one.
func (s *Service) ProveConsistency(ctx context.Context, caller *tenants.Caller, earlierSize, size int64) (*sdk.Proof, error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return nil, err
	}
	return s.log.ProveConsistency(ctx, caller.TenantID, earlierSize, size)
}

// ListKeys returns a page of the signing keys.
func (s *Service) ListKeys(ctx context.Context, caller *tenants.Caller, paging store.Paging) (*sdk.Page[sdk.SigningKey], error) {
	if err := caller.Require(sdk.ActionEvidenceRead); err != nil {
		return nil, err
	}
	return s.log.ListKeys(ctx, caller.TenantID, paging)
}

// RotateKey replaces the signing key.
func (s *Service) RotateKey(ctx context.Context, caller *tenants.Caller, idempotencyKey string) (*sdk.SigningKey, error) {
	return tenants.Administer(ctx, s.Tenants, caller, sdk.ActionEvidenceManage, tenants.Change{Type: "evidence.rotate"},
		func(tx *store.Tx) (*sdk.SigningKey, error) {
			return s.log.RotateKey(tx, caller.Attempt(idempotencyKey))
		})
}

// maxExports bounds what one tenant's exports take of the server's disk at once.
const maxExports = 2

// Export gathers an export, and calls send with the function that writes it.
func (s *Service) Export(ctx context.Context, caller *tenants.Caller, scope sdk.ExportScope, send func(write func(io.Writer) error)) error {
	if err := s.requireScope(ctx, caller, scope.SessionID, scope.TaskID); err != nil {
		return err
	}
	defer s.countExport(caller.TenantID, -1)
	if s.countExport(caller.TenantID, 1) > maxExports {
		busy := problem.New(sdk.CodeConflict, "a tenant makes at most %d exports at once", maxExports)
		busy.Retryable = true
		return busy
	}
	if err := s.log.Record(ctx, caller.TenantID, caller.Deed("evidence.export",
		map[string]string{"format": "archive", "session_id": scope.SessionID, "task_id": scope.TaskID})); err != nil {
		return err
	}
	export, err := s.log.Export(ctx, caller.TenantID, scope)
	if err != nil {
		return err
	}
	defer export.Close()
	send(export.Write)
	return nil
}

func (s *Service) countExport(tenantID string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exports[tenantID] += change
	return s.exports[tenantID]
}
